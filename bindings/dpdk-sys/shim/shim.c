#define _GNU_SOURCE

#include "shim.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>
#include <rte_interrupts.h>
#include <rte_malloc.h>
#include <rte_mbuf.h>
#include <rte_mbuf_dyn.h>
#include <rte_mbuf_pool_ops.h>
#include <rte_rcu_qsbr.h>

#define FIELD_IS(field, type) \
	_Static_assert(sizeof(((struct rte_mbuf *)0)->field) == sizeof(type), #field)
FIELD_IS(buf_addr, void *);
FIELD_IS(data_off, uint16_t);
FIELD_IS(pkt_len, uint32_t);
FIELD_IS(data_len, uint16_t);

/* The threads that poll ports. */
static struct rte_rcu_qsbr *pollers;

static int last_error(void)
{
	return rte_errno != 0 ? -rte_errno : -EINVAL;
}

static ssize_t write_log(void *logger, const char *text, size_t len)
{
	((shim_logger *)logger)(text, len);
	return len;
}

/*
 * Standard output is for results, which Rust writes to the descriptor. DPDK prints to the stream:
 * its whole usage after a wrong option, and some drivers' notes.
 */
static void silence_printf(int argc, char **argv)
{
	for (int i = 0; i < argc; i++)
		if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0)
			return;
	stdout = fopencookie(NULL, "w", (cookie_io_functions_t){0}) ?: stderr;
}

int shim_init(int argc, char **argv, shim_logger *logger)
{
	static const struct rte_mbuf_dynfield stamp = {
		.name = "osmosis_stamp", .size = sizeof(uint64_t), .align = sizeof(uint64_t)};
	struct rte_rcu_qsbr *rcu;

	silence_printf(argc, argv);
	rte_openlog_stream(fopencookie(logger, "w", (cookie_io_functions_t){.write = write_log}));
	if (rte_eal_init(argc, argv) < 0 ||
	    rte_mbuf_dynfield_register_offset(&stamp, SHIM_MBUF_STAMP) < 0)
		return last_error();
	rcu = rte_zmalloc(NULL, rte_rcu_qsbr_get_memsize(RTE_MAX_LCORE), RTE_CACHE_LINE_SIZE);
	if (rcu == NULL || rte_rcu_qsbr_init(rcu, RTE_MAX_LCORE) != 0)
		return -ENOMEM;
	__atomic_store_n(&pollers, rcu, __ATOMIC_RELEASE);
	return 0;
}

int shim_thread_enter(void)
{
	if (rte_thread_register() != 0)
		return last_error();
	rte_rcu_qsbr_thread_register(pollers, rte_lcore_id());
	rte_rcu_qsbr_thread_online(pollers, rte_lcore_id());
	return 0;
}

void shim_thread_quiesce(void)
{
	rte_rcu_qsbr_quiescent(pollers, rte_lcore_id());
}

void shim_thread_leave(void)
{
	rte_rcu_qsbr_thread_offline(pollers, rte_lcore_id());
	rte_rcu_qsbr_thread_unregister(pollers, rte_lcore_id());
	rte_thread_unregister();
}

/*
 * When a memif peer goes away, DPDK's interrupt thread marks the port disconnected and unmaps the
 * shared rings, without waiting for a burst that is reading them. The driver offers no hook, so
 * this takes the place of libc's munmap and makes that thread wait until every poller has been
 * between bursts.
 */
int munmap(void *address, size_t len)
{
	struct rte_rcu_qsbr *rcu = __atomic_load_n(&pollers, __ATOMIC_ACQUIRE);

	if (rcu != NULL && rte_thread_is_intr()) {
		uint64_t token = rte_rcu_qsbr_start(rcu);

		while (!rte_rcu_qsbr_check(rcu, token, false))
			usleep(50);
	}
	return syscall(SYS_munmap, address, len);
}

/*
 * Without hugepages DPDK keeps each buffer within a 4 KiB page. That nearly doubles the memory and
 * puts every header in the same cache set. Devices that use virtual addresses have no such need,
 * so their buffers are packed.
 */
static int populate(struct rte_mempool *pool)
{
	size_t stride = pool->header_size + pool->elt_size + pool->trailer_size;
	size_t len = (pool->size + 1) * stride;
	char *memory;

	if (!(pool->flags & RTE_MEMPOOL_F_NO_IOVA_CONTIG))
		return rte_mempool_populate_default(pool);
	memory = rte_malloc(NULL, len, RTE_CACHE_LINE_SIZE);
	if (memory == NULL)
		return -ENOMEM;
	return rte_mempool_populate_iova(pool, memory, (uintptr_t)memory, len, NULL, NULL);
}

int shim_pool_create(const char *name, uint32_t buffers, uint16_t room, struct rte_mempool **pool)
{
	struct rte_pktmbuf_pool_private layout = {.mbuf_data_room_size = RTE_PKTMBUF_HEADROOM + room};
	bool is_packed = !rte_eal_has_hugepages() && rte_eal_iova_mode() == RTE_IOVA_VA;
	int result;

	*pool = rte_mempool_create_empty(name, buffers, SHIM_MBUF_OVERHEAD + room, SHIM_POOL_CACHE,
					 sizeof(layout), SOCKET_ID_ANY,
					 is_packed ? RTE_MEMPOOL_F_NO_IOVA_CONTIG : 0);
	if (*pool == NULL)
		return last_error();
	rte_pktmbuf_pool_init(*pool, &layout);
	result = rte_mempool_set_ops_byname(*pool, rte_mbuf_best_mempool_ops(), NULL);
	if (result == 0)
		result = populate(*pool);
	if (result < 0) {
		rte_mempool_free(*pool);
		return result;
	}
	rte_mempool_obj_iter(*pool, rte_pktmbuf_init, NULL);
	return 0;
}

uint32_t shim_pool_in_use(const struct rte_mempool *pool)
{
	return rte_mempool_in_use_count(pool);
}

struct rte_mbuf *shim_mbuf_alloc(struct rte_mempool *pool, uint16_t len)
{
	struct rte_mbuf *mbuf = rte_pktmbuf_alloc(pool);

	if (mbuf != NULL && rte_pktmbuf_append(mbuf, len) == NULL) {
		rte_pktmbuf_free(mbuf);
		return NULL;
	}
	return mbuf;
}

bool shim_mbuf_share(struct rte_mbuf *mbuf)
{
	/* Far enough from wrapping for every thread to add one at once. */
	if (rte_mbuf_refcnt_read(mbuf) >= INT16_MAX)
		return false;
	rte_pktmbuf_refcnt_update(mbuf, 1);
	return true;
}

void shim_mbuf_free(struct rte_mbuf *mbuf)
{
	rte_pktmbuf_free(mbuf);
}

int shim_port_probe(const char *device)
{
	return rte_dev_probe(device);
}

int shim_port_find(const char *name, uint16_t *port)
{
	return rte_eth_dev_get_port_by_name(name, port);
}

int shim_port_cable(const char *name, uint32_t frames, uint16_t ports[2])
{
	char names[2][RTE_RING_NAMESIZE];
	struct rte_ring *rings[2];

	for (int end = 0; end < 2; end++) {
		snprintf(names[end], sizeof(names[end]), "%s_%d", name, end);
		rings[end] = rte_ring_create(names[end], frames, SOCKET_ID_ANY,
					     RING_F_SP_ENQ | RING_F_SC_DEQ | RING_F_EXACT_SZ);
		if (rings[end] == NULL)
			return last_error();
	}
	for (int end = 0; end < 2; end++) {
		int port = rte_eth_from_rings(names[end], &rings[end], 1, &rings[1 - end], 1,
					      SOCKET_ID_ANY);
		if (port < 0)
			return last_error();
		ports[end] = port;
	}
	return 0;
}

int shim_port_max_mtu(uint16_t port, uint16_t *mtu)
{
	struct rte_eth_dev_info info;
	int error = rte_eth_dev_info_get(port, &info);

	if (error == 0)
		*mtu = RTE_MIN((uint32_t)info.max_mtu,
			       info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN);
	return error;
}

int shim_port_start(uint16_t port, struct rte_mempool *pool, uint16_t mtu, uint16_t rx_queues,
		    uint16_t descriptors)
{
	/* No offloads: fast free and scatter do not go with flooding by reference. */
	struct rte_eth_conf conf = {.rxmode = {.mtu = mtu}};
	uint16_t rx = descriptors, tx = descriptors;
	int error = rte_eth_dev_configure(port, rx_queues, 1, &conf);

	if (error == 0)
		error = rte_eth_dev_adjust_nb_rx_tx_desc(port, &rx, &tx);
	for (uint16_t queue = 0; error == 0 && queue < rx_queues; queue++)
		error = rte_eth_rx_queue_setup(port, queue, rx, SOCKET_ID_ANY, NULL, pool);
	if (error == 0)
		error = rte_eth_tx_queue_setup(port, 0, tx, SOCKET_ID_ANY, NULL);
	if (error == 0)
		error = rte_eth_dev_start(port);
	if (error != 0)
		return error;
	/* A driver without the call has no address filter. */
	error = rte_eth_promiscuous_enable(port);
	if (error == 0 || error == -ENOTSUP)
		error = rte_eth_allmulticast_enable(port);
	return error == -ENOTSUP ? 0 : error;
}

void shim_port_close(uint16_t port)
{
	/* Whatever stopping says, closing is all that is left to try. */
	int stopped = rte_eth_dev_stop(port);

	RTE_SET_USED(stopped);
	rte_eth_dev_close(port);
}

bool shim_port_link_up(uint16_t port)
{
	struct rte_eth_link link;

	return rte_eth_link_get_nowait(port, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
}

uint64_t shim_port_missed(uint16_t port)
{
	struct rte_eth_stats stats;

	return rte_eth_stats_get(port, &stats) == 0 ? stats.imissed + stats.ierrors : 0;
}

uint16_t shim_rx_burst(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count)
{
	return rte_eth_rx_burst(port, queue, mbufs, count);
}

uint16_t shim_tx_burst(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count)
{
	return rte_eth_tx_burst(port, queue, mbufs, count);
}
