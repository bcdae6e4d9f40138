/*
 * PCI NICs for the tests, each with the quirks of a real driver that no emulator has.
 *
 * Distributions do not install the headers that a driver needs. So this library is preloaded into
 * the switch, and turns a null device into a NIC whose wire is a Linux interface. The files in the
 * NIC's sysfs folder describe it, and fake_nic.rs says what they mean.
 */

#define _GNU_SOURCE

#include <arpa/inet.h>
#include <dlfcn.h>
#include <glob.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <rte_cycles.h>
#include <rte_ethdev.h>
#include <rte_mbuf_dyn.h>
#include <rte_timer.h>

#define FOLDER "/sys/bus/pci/devices"
#define MAX_NICS 4
#define MAX_FRAME 9300
#define ALL_PROTOCOLS 3
#define MAC_CONTROL 0x8808
#define HANGING_LEN 17
#define DESCRIPTORS_IN_A_LINE 4
#define MEGABITS 1000
#define MILLISECOND (rte_get_timer_hz() / 1000)

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))
/* Leaves the call to DPDK unless the port is one of ours. */
#define OURS(nic, port, function, ...) \
	struct nic *nic = nic_of(port); \
	if (nic == NULL) \
		return REAL(function)(port, ##__VA_ARGS__)

struct rte_eth_dev *rte_eth_dev_allocated(const char *name);
int rte_eth_dev_callback_process(struct rte_eth_dev *device, enum rte_eth_event_type event, void *result);

static struct nic {
	char address[16], null_name[16], driver[32], quirks[256];
	struct rte_ether_addr mac;
	uint16_t port;
	int wire, interrupt;
	struct rte_mempool *pool;
	struct rte_eth_conf conf;
	struct rte_timer watchdog;
	void *queues[2];
	/* Received, and not yet handed to the switch. */
	struct rte_mbuf *line[DESCRIPTORS_IN_A_LINE];
	int in_line;
	bool is_open, is_promiscuous, is_hung;
	atomic_bool is_started, has_link, is_dead, is_armed;
	_Atomic uint64_t missed, link_down_dropped, polled_at, paused_until, pause_mode, kernel_mtu;
} nics[MAX_NICS];
static int nic_count;
/* Held while a NIC starts or stops, and while it is looked after. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static FILE *open_file(const struct nic *nic, const char *name, const char *mode)
{
	char path[128];

	snprintf(path, sizeof(path), FOLDER "/%s/%s", nic->address, name);
	return fopen(path, mode);
}

static void read_text(const struct nic *nic, const char *name, char *text, int size)
{
	FILE *file = open_file(nic, name, "re");

	if (file == NULL || fgets(text, size, file) == NULL)
		text[0] = '\0';
	if (file != NULL)
		fclose(file);
}

static uint64_t read_number(const struct nic *nic, const char *name)
{
	char text[32];

	read_text(nic, name, text, sizeof(text));
	return strtoull(text, NULL, 10);
}

/* The file is never seen empty, since every number has one width. */
static void write_number(const struct nic *nic, const char *name, uint64_t number)
{
	FILE *file = open_file(nic, name, "r+e");

	fprintf(file, "%08" PRIu64, number);
	fclose(file);
}

static bool has(const struct nic *nic, const char *quirk)
{
	return strstr(nic->quirks, quirk) != NULL;
}

static struct nic *nic_of(uint16_t port)
{
	for (struct nic *nic = nics; nic < nics + nic_count; nic++)
		if (nic->is_open && nic->port == port)
			return nic;
	return NULL;
}

static struct nic *nic_at(const char *device)
{
	for (struct nic *nic = nics; nic < nics + nic_count; nic++)
		if (strncmp(device, nic->address, strlen(nic->address)) == 0)
			return nic;
	return NULL;
}

static uint16_t word_at(const uint8_t *frame, int at)
{
	return frame[at] << 8 | frame[at + 1];
}

static bool is_filtered(const struct nic *nic, const uint8_t *address)
{
	return !nic->is_promiscuous && memcmp(address, &nic->mac, sizeof(nic->mac)) != 0;
}

static int longest_frame(const struct nic *nic)
{
	return (has(nic, "kernel_mtu") ? nic->kernel_mtu : nic->conf.rxmode.mtu) + RTE_ETHER_HDR_LEN + 8;
}

/* Reads a frame with its tag in place, or returns 0. */
static int read_wire(const struct nic *nic, uint8_t frame[MAX_FRAME])
{
	struct {
		struct cmsghdr header;
		struct tpacket_auxdata data;
	} control = {0};
	struct iovec part = {frame, MAX_FRAME - 4};
	struct msghdr message = {
		.msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof(control)};
	int len = recvmsg(nic->wire, &message, MSG_DONTWAIT);

	if (len < RTE_ETHER_HDR_LEN)
		return 0;
	if (control.data.tp_status & TP_STATUS_VLAN_VALID) {
		uint16_t tag[2] = {htons(control.data.tp_vlan_tpid), htons(control.data.tp_vlan_tci)};

		memmove(frame + 16, frame + 12, len - 12);
		memcpy(frame + 12, tag, sizeof(tag));
		len += sizeof(tag);
	}
	return len;
}

static struct rte_mbuf *to_buffers(const struct nic *nic, const uint8_t *frame, int len)
{
	int room = rte_pktmbuf_data_room_size(nic->pool) - RTE_PKTMBUF_HEADROOM;
	struct rte_mbuf *first = NULL;

	if (has(nic, "rounds_buffers_down"))
		room = rte_align32prevpow2(room);
	for (int at = 0; at < len; at += room) {
		struct rte_mbuf *next = rte_pktmbuf_alloc(nic->pool);
		int part = RTE_MIN(room, len - at);

		memcpy(rte_pktmbuf_append(next, part), frame + at, part);
		if (first == NULL)
			first = next;
		else
			rte_pktmbuf_chain(first, next);
	}
	return first;
}

static struct rte_mbuf *next_frame(struct nic *nic)
{
	uint8_t frame[MAX_FRAME];
	int len;

	while ((len = read_wire(nic, frame)) > 0) {
		bool is_pause = word_at(frame, 12) == MAC_CONTROL && word_at(frame, 14) == 1;

		if (is_pause && has(nic, "hides_pauses") && nic->pause_mode == RTE_ETH_FC_FULL)
			nic->paused_until = rte_get_timer_cycles() + word_at(frame, 16) * 512 * MILLISECOND / MEGABITS / 1000;
		else if (nic->has_link && !nic->is_dead && len <= longest_frame(nic) &&
			 (frame[0] & 1 || !is_filtered(nic, frame)))
			return to_buffers(nic, frame, len);
	}
	return NULL;
}

static uint16_t receive(void *queue, struct rte_mbuf **frames, uint16_t room)
{
	struct nic *nic = queue;
	bool waits_for_a_line = has(nic, "keeps_frames") && nic->conf.intr_conf.rxq && !nic->is_armed;
	int count;

	nic->polled_at = rte_get_timer_cycles();
	while (nic->in_line < DESCRIPTORS_IN_A_LINE && (nic->line[nic->in_line] = next_frame(nic)) != NULL)
		nic->in_line++;
	if (room < nic->in_line || (waits_for_a_line && nic->in_line < DESCRIPTORS_IN_A_LINE))
		return 0;
	count = nic->in_line;
	memcpy(frames, nic->line, count * sizeof(frames[0]));
	nic->in_line = 0;
	return count;
}

static uint16_t transmit(void *queue, struct rte_mbuf **frames, uint16_t count)
{
	struct nic *nic = queue;
	uint16_t taken = 0;

	for (; taken < count && !nic->is_hung && rte_get_timer_cycles() >= nic->paused_until; taken++) {
		const uint8_t *frame = rte_pktmbuf_mtod(frames[taken], uint8_t *);
		int len = frames[taken]->data_len;

		if (len < HANGING_LEN && has(nic, "hangs_on_runts"))
			nic->is_hung = true;
		else if (!nic->has_link)
			nic->link_down_dropped++;
		else if (!nic->is_dead && len <= longest_frame(nic) && !is_filtered(nic, frame + 6) &&
			 !(word_at(frame, 12) == MAC_CONTROL && has(nic, "swallows_pauses")))
			send(nic->wire, frame, len, MSG_DONTWAIT);
		rte_pktmbuf_free(frames[taken]);
	}
	return taken;
}

static void raise_event(const struct nic *nic, enum rte_eth_event_type event)
{
	rte_eth_dev_callback_process(rte_eth_dev_allocated(nic->null_name), event, NULL);
}

static void run_watchdog(struct rte_timer *timer __rte_unused, void *argument)
{
	const struct nic *nic = argument;

	if (nic->is_dead)
		raise_event(nic, RTE_ETH_EVENT_INTR_RESET);
}

static void look_after(struct nic *nic)
{
	static const uint8_t pause[RTE_ETHER_MIN_LEN - 4] = {1, 0x80, 0xc2, 0, 0, 1, 2, 0, 0, 0, 0xff, 0xff, 0x88, 8, 0, 1, 0xff, 0xff};
	bool has_link = read_number(nic, "cable"), is_waiting = poll(&(struct pollfd){nic->wire, POLLIN, 0}, 1, 0) == 1;

	if (atomic_exchange(&nic->has_link, has_link) != has_link && nic->conf.intr_conf.lsc)
		raise_event(nic, RTE_ETH_EVENT_INTR_LSC);
	write_number(nic, "link", has_link);
	if (read_number(nic, "reset") && !atomic_exchange(&nic->is_dead, true)) {
		nic->missed = 0;
		write_number(nic, "missed", 0);
		write_number(nic, "reset", 0);
		if (!has(nic, "resets_by_timer"))
			raise_event(nic, RTE_ETH_EVENT_INTR_RESET);
	}
	nic->missed = read_number(nic, "missed");
	if (is_waiting && nic->is_armed)
		eventfd_write(nic->interrupt, 1);
	if (is_waiting && has(nic, "pauses_at_the_ring") && nic->pause_mode == RTE_ETH_FC_FULL &&
	    rte_get_timer_cycles() > nic->polled_at + 50 * MILLISECOND)
		send(nic->wire, pause, sizeof(pause), MSG_DONTWAIT);
}

static void *look_after_all(void *argument)
{
	for (;; usleep(1000)) {
		pthread_mutex_lock(&lock);
		for (struct nic *nic = nics; nic < nics + nic_count; nic++)
			if (nic->is_started)
				look_after(nic);
		pthread_mutex_unlock(&lock);
	}
	return argument;
}

int rte_eal_init(int argc, char **argv)
{
	static const struct rte_mbuf_dynfield field = {.name = "rte_security_dynfield_metadata", .size = 8, .align = 8};
	static char *options[64];
	int count = 0, result;
	pthread_t thread;
	glob_t folders;

	for (int at = 0; at < argc; at++) {
		if (strcmp(argv[at], "-a") == 0)
			at++;
		else if (strcmp(argv[at], "--no-pci") != 0)
			options[count++] = argv[at];
	}
	options[count++] = "--no-pci";
	result = REAL(rte_eal_init)(count, options);
	if (result < 0 || glob(FOLDER "/*", 0, NULL, &folders) != 0)
		return result;
	for (; nic_count < (int)folders.gl_pathc; nic_count++) {
		struct nic *nic = &nics[nic_count];

		snprintf(nic->address, sizeof(nic->address), "%s", strrchr(folders.gl_pathv[nic_count], '/') + 1);
		snprintf(nic->null_name, sizeof(nic->null_name), "net_null9%hhu", (uint8_t)nic_count);
		read_text(nic, "pmd", nic->driver, sizeof(nic->driver));
		read_text(nic, "quirks", nic->quirks, sizeof(nic->quirks));
		rte_eth_random_addr(nic->mac.addr_bytes);
		if (has(nic, "claims_a_field") && rte_mbuf_dynfield_register(&field) < 0)
			return -1;
	}
	globfree(&folders);
	return pthread_create(&thread, NULL, look_after_all, NULL) == 0 ? result : -1;
}

int rte_dev_probe(const char *device)
{
	struct nic *nic = nic_at(device);
	struct sockaddr_ll wire = {.sll_family = AF_PACKET, .sll_protocol = htons(ALL_PROTOCOLS)};
	const int on = 1, buffer = 16 << 20;
	char name[IF_NAMESIZE];

	if (nic == NULL)
		return REAL(rte_dev_probe)(device);
	read_text(nic, "wire", name, sizeof(name));
	wire.sll_ifindex = if_nametoindex(name);
	nic->wire = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
	nic->interrupt = eventfd(0, EFD_CLOEXEC);
	nic->is_dead = nic->is_hung = nic->is_promiscuous = false;
	nic->kernel_mtu = read_number(nic, "mtu");
	nic->pause_mode = read_number(nic, "pause");
	nic->is_open = setsockopt(nic->wire, SOL_PACKET, PACKET_AUXDATA, &on, sizeof(on)) == 0 &&
		       setsockopt(nic->wire, SOL_PACKET, PACKET_IGNORE_OUTGOING, &on, sizeof(on)) == 0 &&
		       setsockopt(nic->wire, SOL_SOCKET, SO_RCVBUFFORCE, &buffer, sizeof(buffer)) == 0 &&
		       bind(nic->wire, (struct sockaddr *)&wire, sizeof(wire)) == 0 &&
		       REAL(rte_dev_probe)(nic->null_name) == 0 &&
		       REAL(rte_eth_dev_get_port_by_name)(nic->null_name, &nic->port) == 0;
	return nic->is_open ? 0 : -EIO;
}

int rte_eth_dev_get_port_by_name(const char *name, uint16_t *port)
{
	const struct nic *nic = nic_at(name);
	bool is_found = nic != NULL && !has(nic, "has_another_name");

	return REAL(rte_eth_dev_get_port_by_name)(is_found ? nic->null_name : name, port);
}

const char *rte_dev_name(const struct rte_device *device)
{
	const char *name = REAL(rte_dev_name)(device);

	for (const struct nic *nic = nics; nic < nics + nic_count; nic++)
		if (strcmp(name, nic->null_name) == 0)
			return nic->address;
	return name;
}

int rte_eth_dev_info_get(uint16_t port, struct rte_eth_dev_info *info)
{
	static const uint32_t flags = RTE_ETH_DEV_INTR_LSC;
	int error;
	OURS(nic, port, rte_eth_dev_info_get, info);

	error = REAL(rte_eth_dev_info_get)(port, info);
	info->driver_name = nic->driver;
	info->dev_flags = &flags;
	return error;
}

int rte_eth_dev_configure(uint16_t port, uint16_t rx, uint16_t tx, const struct rte_eth_conf *conf)
{
	struct rte_eth_conf plain = {0};
	OURS(nic, port, rte_eth_dev_configure, rx, tx, conf);

	nic->conf = *conf;
	return REAL(rte_eth_dev_configure)(port, rx, tx, &plain);
}

int rte_eth_rx_queue_setup(uint16_t port, uint16_t queue, uint16_t descriptors, unsigned int node,
			   const struct rte_eth_rxconf *conf, struct rte_mempool *pool)
{
	struct nic *nic = nic_of(port);

	if (nic != NULL)
		nic->pool = pool;
	return REAL(rte_eth_rx_queue_setup)(port, queue, descriptors, node, conf, pool);
}

int rte_eth_dev_start(uint16_t port)
{
	struct rte_eth_fp_ops *operations = &rte_eth_fp_ops[port];
	int error;
	OURS(nic, port, rte_eth_dev_start);

	error = REAL(rte_eth_dev_start)(port);
	nic->queues[0] = nic->queues[1] = nic;
	operations->rxq.data = operations->txq.data = nic->queues;
	operations->rx_pkt_burst = receive;
	operations->tx_pkt_burst = transmit;
	if (has(nic, "resets_by_timer")) {
		rte_timer_subsystem_init();
		rte_timer_init(&nic->watchdog);
		rte_timer_reset(&nic->watchdog, 10 * MILLISECOND, PERIODICAL, rte_lcore_id(), run_watchdog, nic);
	}
	nic->has_link = read_number(nic, "cable");
	nic->is_started = error == 0;
	return error;
}

int rte_eth_dev_close(uint16_t port)
{
	OURS(nic, port, rte_eth_dev_close);

	pthread_mutex_lock(&lock);
	if (has(nic, "resets_by_timer"))
		rte_timer_stop_sync(&nic->watchdog);
	rte_pktmbuf_free_bulk(nic->line, nic->in_line);
	nic->in_line = 0;
	nic->is_started = nic->is_open = false;
	close(nic->wire);
	close(nic->interrupt);
	pthread_mutex_unlock(&lock);
	return REAL(rte_eth_dev_close)(port);
}

int rte_eth_link_get_nowait(uint16_t port, struct rte_eth_link *link)
{
	OURS(nic, port, rte_eth_link_get_nowait, link);

	/* A NIC learns of a cut some time after it. */
	link->link_status = nic->has_link || read_number(nic, "slow_to_notice");
	link->link_speed = MEGABITS;
	return 0;
}

int rte_eth_dev_flow_ctrl_get(uint16_t port, struct rte_eth_fc_conf *conf)
{
	OURS(nic, port, rte_eth_dev_flow_ctrl_get, conf);

	*conf = (struct rte_eth_fc_conf){.mode = has(nic, "partner_refuses_pauses") ? 0 : nic->pause_mode};
	return has(nic, "has_no_flow_control") ? -ENOTSUP : 0;
}

int rte_eth_dev_flow_ctrl_set(uint16_t port, struct rte_eth_fc_conf *conf)
{
	OURS(nic, port, rte_eth_dev_flow_ctrl_set, conf);

	if (has(nic, "has_no_flow_control") || has(nic, "refuses_flow_control"))
		return -ENOTSUP;
	nic->pause_mode = conf->mode;
	write_number(nic, "pause", conf->mode);
	return 0;
}

int rte_eth_promiscuous_enable(uint16_t port)
{
	OURS(nic, port, rte_eth_promiscuous_enable);

	nic->is_promiscuous = !has(nic, "is_untrusted");
	return nic->is_promiscuous ? 0 : -EAGAIN;
}

int rte_eth_macaddr_get(uint16_t port, struct rte_ether_addr *address)
{
	OURS(nic, port, rte_eth_macaddr_get, address);

	*address = nic->mac;
	return 0;
}

int rte_eth_dev_get_mtu(uint16_t port, uint16_t *mtu)
{
	OURS(nic, port, rte_eth_dev_get_mtu, mtu);

	*mtu = nic->kernel_mtu;
	return 0;
}

int rte_eth_dev_set_mtu(uint16_t port, uint16_t mtu)
{
	OURS(nic, port, rte_eth_dev_set_mtu, mtu);

	nic->kernel_mtu = mtu;
	write_number(nic, "mtu", mtu);
	return 0;
}

int rte_eth_stats_get(uint16_t port, struct rte_eth_stats *stats)
{
	OURS(nic, port, rte_eth_stats_get, stats);

	*stats = (struct rte_eth_stats){.imissed = nic->missed};
	return 0;
}

int rte_eth_xstats_get_id_by_name(uint16_t port, const char *name, uint64_t *id)
{
	OURS(nic, port, rte_eth_xstats_get_id_by_name, name, id);

	*id = 0;
	return strcmp(name, "tx_link_down_dropped") == 0 ? 0 : -EINVAL;
}

int rte_eth_xstats_get_by_id(uint16_t port, const uint64_t *ids, uint64_t *values, unsigned int count)
{
	OURS(nic, port, rte_eth_xstats_get_by_id, ids, values, count);

	values[0] = nic->link_down_dropped;
	return 1;
}

int rte_eth_dev_rx_intr_ctl_q_get_fd(uint16_t port, uint16_t queue)
{
	OURS(nic, port, rte_eth_dev_rx_intr_ctl_q_get_fd, queue);

	return nic->conf.intr_conf.rxq ? nic->interrupt : -1;
}

int rte_eth_dev_rx_intr_enable(uint16_t port, uint16_t queue)
{
	OURS(nic, port, rte_eth_dev_rx_intr_enable, queue);

	nic->is_armed = true;
	write_number(nic, "was_armed", 1);
	return 0;
}

int rte_eth_dev_rx_intr_disable(uint16_t port, uint16_t queue)
{
	OURS(nic, port, rte_eth_dev_rx_intr_disable, queue);

	nic->is_armed = false;
	return 0;
}
