/* Ethernet devices. */

#include "shim.h"

#include "internal.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include <rte_eth_ring.h>
#include <rte_ethdev.h>

/* What a driver may report at any time, from DPDK's interrupt thread. */
static struct {
	atomic_bool has_link_interrupt;
	atomic_bool needs_link;
	atomic_bool needs_reset;
	/* A NIC without a link takes frames and discards them, so none is offered. */
	atomic_bool is_down;
} states[RTE_MAX_ETHPORTS];
/* Keeps an older reading of a link from replacing a newer one. */
static pthread_mutex_t link_lock = PTHREAD_MUTEX_INITIALIZER;

bool shim_port_link_up(uint16_t port, uint32_t *megabits)
{
	struct rte_eth_link link;
	bool is_up;

	pthread_mutex_lock(&link_lock);
	is_up = !states[port].needs_reset && rte_eth_link_get_nowait(port, &link) == 0 &&
		link.link_status == RTE_ETH_LINK_UP;
	states[port].is_down = states[port].needs_link && !is_up;
	pthread_mutex_unlock(&link_lock);
	*megabits = is_up && link.link_speed != RTE_ETH_SPEED_NUM_UNKNOWN ? link.link_speed : 0;
	return is_up;
}

static int note_event(uint16_t port, enum rte_eth_event_type event, void *argument __rte_unused,
		      void *result __rte_unused)
{
	uint32_t megabits;

	if (event == RTE_ETH_EVENT_INTR_RESET) {
		states[port].needs_reset = true;
		states[port].is_down = true;
	} else if (states[port].has_link_interrupt) {
		shim_port_link_up(port, &megabits);
	}
	return 0;
}

int shim_port_listen(void)
{
	return rte_eth_dev_callback_register(RTE_ETH_ALL, RTE_ETH_EVENT_INTR_RESET, note_event, NULL) ?:
	       rte_eth_dev_callback_register(RTE_ETH_ALL, RTE_ETH_EVENT_INTR_LSC, note_event, NULL);
}

bool shim_port_needs_reset(uint16_t port)
{
	return states[port].needs_reset;
}

int shim_port_probe(const char *device)
{
	int error;

	shim_is_probing = true;
	error = rte_dev_probe(device);
	shim_is_probing = false;
	return error;
}

int shim_port_find(const char *name, uint16_t *port)
{
	struct rte_eth_dev_info info;
	int result = -ENODEV;
	uint16_t other;

	if (rte_eth_dev_get_port_by_name(name, port) == 0)
		return 0;
	RTE_ETH_FOREACH_DEV(other) {
		if (rte_eth_dev_info_get(other, &info) != 0 || info.device == NULL ||
		    strcmp(rte_dev_name(info.device), name) != 0)
			continue;
		result = result == -ENODEV ? 0 : -ENOTUNIQ;
		*port = other;
	}
	return result;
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

int shim_port_limits(uint16_t port, struct shim_limits *limits)
{
	struct rte_eth_dev_info info;
	int error = rte_eth_dev_info_get(port, &info);

	if (error != 0)
		return error;
	limits->driver = info.driver_name != NULL ? info.driver_name : "";
	limits->mtu = RTE_MIN((uint32_t)info.max_mtu,
			      info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN);
	limits->rx_queues = info.max_rx_queues;
	return 0;
}

int shim_port_configure(uint16_t port, struct shim_setup *setup)
{
	/* No offloads but RSS: fast free and scatter do not go with flooding by reference. */
	struct rte_eth_conf conf = {.rxmode.mtu = setup->mtu, .intr_conf.rxq = setup->has_interrupts};
	struct rte_eth_dev_info info;
	int node = setup->pool->socket_id;
	int error = rte_eth_dev_info_get(port, &info);

	if (error != 0)
		return error;
	if (setup->rx_queues > 1)
		conf.rx_adv_conf.rss_conf.rss_hf =
			info.flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP);
	setup->has_rss = conf.rx_adv_conf.rss_conf.rss_hf != 0;
	conf.rxmode.mq_mode = setup->has_rss ? RTE_ETH_MQ_RX_RSS : RTE_ETH_MQ_RX_NONE;
	setup->tx_queues = RTE_MIN(setup->tx_queues, RTE_MAX(info.max_tx_queues, 1));
	setup->has_link_interrupt &= (*info.dev_flags & RTE_ETH_DEV_INTR_LSC) != 0;
	conf.intr_conf.lsc = setup->has_link_interrupt;
	states[port].has_link_interrupt = setup->has_link_interrupt;
	states[port].needs_link = setup->needs_link;

	error = rte_eth_dev_configure(port, setup->rx_queues, setup->tx_queues, &conf);
	if (error == 0)
		error = rte_eth_dev_adjust_nb_rx_tx_desc(port, &setup->rx_descriptors,
							 &setup->tx_descriptors);
	for (uint16_t queue = 0; error == 0 && queue < setup->rx_queues; queue++)
		error = rte_eth_rx_queue_setup(port, queue, setup->rx_descriptors, node, NULL, setup->pool);
	for (uint16_t queue = 0; error == 0 && queue < setup->tx_queues; queue++)
		error = rte_eth_tx_queue_setup(port, queue, setup->tx_descriptors, node, NULL);
	return error;
}

int shim_port_get_mtu(uint16_t port, uint16_t *mtu)
{
	return rte_eth_dev_get_mtu(port, mtu);
}

int shim_port_set_mtu(uint16_t port, uint16_t mtu)
{
	return rte_eth_dev_set_mtu(port, mtu);
}

int shim_port_get_pauses(uint16_t port, struct shim_pauses *pauses)
{
	struct rte_eth_fc_conf conf;
	int error = rte_eth_dev_flow_ctrl_get(port, &conf);

	if (error != 0)
		return error;
	pauses->sends = conf.mode == RTE_ETH_FC_FULL || conf.mode == RTE_ETH_FC_TX_PAUSE;
	pauses->obeys = conf.mode == RTE_ETH_FC_FULL || conf.mode == RTE_ETH_FC_RX_PAUSE;
	pauses->passes_up = conf.mac_ctrl_frame_fwd;
	return 0;
}

int shim_port_set_pauses(uint16_t port, struct shim_pauses pauses)
{
	static const enum rte_eth_fc_mode modes[2][2] = {{RTE_ETH_FC_NONE, RTE_ETH_FC_RX_PAUSE},
							 {RTE_ETH_FC_TX_PAUSE, RTE_ETH_FC_FULL}};
	struct rte_eth_fc_conf conf;
	int error = rte_eth_dev_flow_ctrl_get(port, &conf);

	if (error != 0)
		return error;
	conf.mode = modes[pauses.sends][pauses.obeys];
	conf.mac_ctrl_frame_fwd = pauses.passes_up;
	return rte_eth_dev_flow_ctrl_set(port, &conf);
}

int shim_port_set_promiscuous(uint16_t port)
{
	int unicast = rte_eth_promiscuous_enable(port);
	int multicast = rte_eth_allmulticast_enable(port);

	/* Promiscuous mode covers multicast in a driver that has no call for that. */
	return unicast ?: multicast == -ENOTSUP ? 0 : multicast;
}

int shim_port_address(uint16_t port, uint8_t address[6])
{
	struct rte_ether_addr own = {0};
	int error = rte_eth_macaddr_get(port, &own);

	memcpy(address, own.addr_bytes, sizeof(own.addr_bytes));
	return error;
}

int shim_port_start(uint16_t port)
{
	return rte_eth_dev_start(port);
}

static int stop_and_close(uint16_t port)
{
	/* Closing is all that is left to try if it does not stop. */
	int stopped = rte_eth_dev_stop(port);

	return rte_eth_dev_close(port) ?: stopped;
}

int shim_port_close(uint16_t port)
{
	struct rte_eth_dev_info info;
	struct rte_device *device = rte_eth_dev_info_get(port, &info) == 0 ? info.device : NULL;
	int error;

	states[port].has_link_interrupt = false;
	error = stop_and_close(port);
	/* Or else its name stays taken, and a PCI device stays ours. */
	if (device != NULL && rte_eth_find_next_of(0, device) == RTE_MAX_ETHPORTS) {
		int removed = rte_dev_remove(device);

		error = error != 0 ? error : removed;
	}
	states[port].needs_reset = false;
	states[port].is_down = false;
	return error;
}

int shim_port_losses(uint16_t port, struct shim_losses *losses)
{
	struct rte_eth_stats stats;
	int error = rte_eth_stats_get(port, &stats);

	if (error != 0)
		return error;
	*losses = (struct shim_losses){stats.imissed, stats.ierrors, stats.rx_nombuf, stats.oerrors};
	return 0;
}

int shim_port_counter(uint16_t port, const char *name, uint64_t *value)
{
	uint64_t id;
	int result = rte_eth_xstats_get_id_by_name(port, name, &id);

	if (result == 0)
		result = rte_eth_xstats_get_by_id(port, &id, value, 1);
	return result < 0 ? result : 0;
}

int shim_rx_interrupt(uint16_t port, uint16_t queue)
{
	return rte_eth_dev_rx_intr_ctl_q_get_fd(port, queue);
}

int shim_rx_arm(uint16_t port, uint16_t queue, bool is_armed)
{
	return is_armed ? rte_eth_dev_rx_intr_enable(port, queue) : rte_eth_dev_rx_intr_disable(port, queue);
}

uint16_t shim_rx_burst(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count)
{
	return rte_eth_rx_burst(port, queue, mbufs, count);
}

uint16_t shim_tx_burst(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count)
{
	if (atomic_load_explicit(&states[port].is_down, memory_order_relaxed))
		return 0;
	return rte_eth_tx_burst(port, queue, mbufs, count);
}
