/* Ethernet devices. */

#include "shim.h"

#include "internal.h"

#include <stdio.h>
#include <string.h>

#include <rte_eth_ring.h>
#include <rte_ethdev.h>

int shim_port_probe(const char *name, const char *device)
{
	int error = rte_dev_probe(device);

	if (error != 0)
		shim_memif_forget(name);
	return error;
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
	struct rte_eth_fc_conf pauses;
	int node = setup->pool->socket_id;
	int error = rte_eth_dev_info_get(port, &info);

	if (error != 0)
		return error;
	if (setup->rx_queues > 1)
		conf.rx_adv_conf.rss_conf.rss_hf =
			info.flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP);
	setup->has_rss = conf.rx_adv_conf.rss_conf.rss_hf != 0;
	conf.rxmode.mq_mode = setup->has_rss ? RTE_ETH_MQ_RX_RSS : RTE_ETH_MQ_RX_NONE;
	/*
	 * A pause must not wait behind a full ring, so it has a queue of its own. Only a real MAC gets
	 * one: a paravirtual device opens queues in pairs, and would fill one that nobody reads.
	 */
	if (setup->pauses != SHIM_PAUSES_UNTOUCHED && rte_eth_dev_flow_ctrl_get(port, &pauses) != 0)
		setup->pauses = SHIM_PAUSES_UNTOUCHED;
	setup->tx_queues = setup->pauses != SHIM_PAUSES_UNTOUCHED && info.max_tx_queues > 1 ? 2 : 1;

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

/* The NIC's own PAUSE is a backstop, so a driver that refuses a setting is not an error. */
static void set_pauses(uint16_t port, enum shim_pauses wanted)
{
	struct rte_eth_fc_conf pauses;

	if (wanted == SHIM_PAUSES_UNTOUCHED || rte_eth_dev_flow_ctrl_get(port, &pauses) != 0)
		return;
	pauses.mode = wanted == SHIM_PAUSES_LINK ? RTE_ETH_FC_FULL : RTE_ETH_FC_NONE;
	pauses.mac_ctrl_frame_fwd = 1;
	if (rte_eth_dev_flow_ctrl_set(port, &pauses) == 0)
		return;
	pauses.mac_ctrl_frame_fwd = 0;
	rte_eth_dev_flow_ctrl_set(port, &pauses);
}

int shim_port_start(uint16_t port, const struct shim_setup *setup)
{
	int error = rte_eth_dev_start(port);

	if (error != 0)
		return error;
	set_pauses(port, setup->pauses);
	/* A driver without the call has no address filter. */
	error = rte_eth_promiscuous_enable(port);
	if (error == 0 || error == -ENOTSUP)
		error = rte_eth_allmulticast_enable(port);
	return error == -ENOTSUP ? 0 : error;
}

static void stop(uint16_t port)
{
	/* Whatever it says, closing or starting again is all that is left to try. */
	int stopped = rte_eth_dev_stop(port);

	RTE_SET_USED(stopped);
}

static void stop_and_close(uint16_t port)
{
	stop(port);
	rte_eth_dev_close(port);
}

/* Returns the device behind the port. */
static struct rte_device *apply(void (*act)(uint16_t port), uint16_t port)
{
	struct rte_eth_dev_info info;
	bool is_known = rte_eth_dev_info_get(port, &info) == 0;

	if (is_known && info.driver_name != NULL && strcmp(info.driver_name, "net_memif") == 0)
		shim_memif_exclude_peers(act, port);
	else
		act(port);
	return is_known ? info.device : NULL;
}

void shim_port_stop(uint16_t port)
{
	apply(stop, port);
}

void shim_port_close(uint16_t port)
{
	struct rte_device *device = apply(stop_and_close, port);

	/* Or else its name stays taken, and a PCI device stays ours. */
	if (device != NULL && rte_eth_find_next_of(0, device) == RTE_MAX_ETHPORTS)
		rte_dev_remove(device);
}

bool shim_port_link_up(uint16_t port, uint32_t *megabits)
{
	struct rte_eth_link link;

	if (rte_eth_link_get_nowait(port, &link) != 0 || link.link_status != RTE_ETH_LINK_UP)
		return false;
	*megabits = link.link_speed == RTE_ETH_SPEED_NUM_UNKNOWN ? 0 : link.link_speed;
	return true;
}

struct shim_losses shim_port_losses(uint16_t port)
{
	struct rte_eth_stats stats;

	if (rte_eth_stats_get(port, &stats) != 0)
		return (struct shim_losses){0};
	return (struct shim_losses){stats.imissed, stats.ierrors, stats.rx_nombuf, stats.oerrors};
}

int shim_rx_alarm(uint16_t port, uint16_t queue)
{
	return rte_eth_dev_rx_intr_ctl_q_get_fd(port, queue);
}

void shim_rx_arm(uint16_t port, uint16_t queue, bool is_armed)
{
	if (is_armed)
		rte_eth_dev_rx_intr_enable(port, queue);
	else
		rte_eth_dev_rx_intr_disable(port, queue);
}

uint16_t shim_rx_burst(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count)
{
	return rte_eth_rx_burst(port, queue, mbufs, count);
}

uint16_t shim_tx_burst(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count)
{
	return rte_eth_tx_burst(port, queue, mbufs, count);
}
