/* vhost-user sockets, through DPDK's vhost library. */
#include "shim.h"

#include "internal.h"

#include <rte_mbuf.h>
#include <rte_vhost.h>

#define FEATURE(name) (1ULL << VIRTIO_NET_F_##name)

int shim_vhost_open(const char *path, struct shim_vhost_options options, struct shim_vhost_events events)
{
	static struct rte_vhost_device_ops ops;
	uint64_t flags = RTE_VHOST_USER_NET_COMPLIANT_OL_FLAGS;
	uint64_t refused = options.has_tso ? 0 : FEATURE(HOST_TSO4) | FEATURE(HOST_TSO6);

	flags |= options.is_client ? RTE_VHOST_USER_CLIENT : 0;
	flags |= options.has_iommu ? RTE_VHOST_USER_IOMMU_SUPPORT : 0;
	flags |= options.has_postcopy ? RTE_VHOST_USER_POSTCOPY_SUPPORT : 0;
	if (ops.new_device == NULL)
		ops = (struct rte_vhost_device_ops){.new_connection = events.connected,
						    .new_device = events.started,
						    .destroy_device = events.stopped,
						    .vring_state_changed = events.ring_changed};
	/* These calls log their reason, and return only -1. */
	if (rte_vhost_driver_register(path, flags) != 0)
		return -EINVAL;
	if (rte_vhost_driver_disable_features(path, refused) == 0 &&
	    rte_vhost_driver_callback_register(path, &ops) == 0 && rte_vhost_driver_start(path) == 0)
		return 0;
	return shim_vhost_close(path) ?: -EINVAL;
}

int shim_vhost_close(const char *path)
{
	return rte_vhost_driver_unregister(path) == 0 ? 0 : -ENOENT;
}

int shim_vhost_path(int vid, char *path, size_t len)
{
	return rte_vhost_get_ifname(vid, path, len) == 0 ? 0 : -ENODEV;
}

uint64_t shim_vhost_features(int vid)
{
	uint64_t features;

	return rte_vhost_get_negotiated_features(vid, &features) == 0 ? features : 0;
}

uint16_t shim_vhost_rings(int vid)
{
	return rte_vhost_get_vring_num(vid);
}

int shim_vhost_kick(int vid, uint16_t ring)
{
	struct rte_vhost_vring vring;

	return rte_vhost_get_vhost_vring(vid, ring, &vring) == 0 ? vring.kickfd : -1;
}

int shim_vhost_arm(int vid, uint16_t ring, bool is_armed)
{
	return rte_vhost_enable_guest_notification(vid, ring, is_armed) == 0 ? 0 : -ENODEV;
}

uint32_t shim_vhost_waiting(int vid, uint16_t ring)
{
	uint64_t features = shim_vhost_features(vid);

	/* The library can count only in a split ring. */
	return features & 1ULL << VIRTIO_F_RING_PACKED ? 0 : rte_vhost_rx_queue_count(vid, ring);
}

uint16_t shim_vhost_offered(int vid, uint16_t ring)
{
	return rte_vhost_avail_entries(vid, ring);
}

uint16_t shim_vhost_receive(int vid, uint16_t ring, struct rte_mempool *pool, struct rte_mbuf **mbufs, uint16_t count)
{
	return rte_vhost_dequeue_burst(vid, ring, pool, mbufs, count);
}

uint16_t shim_vhost_send(int vid, uint16_t ring, struct rte_mbuf *const *mbufs, uint16_t count)
{
	return rte_vhost_enqueue_burst(vid, ring, (struct rte_mbuf **)mbufs, count);
}

/*
 * Given whole headers in one segment, the library writes a checksum into them that leaves out the
 * length, as Intel's NICs want it. Linux wants the length, and other ports may be sharing the
 * bytes. It leaves headers alone that span two segments, so that is how it is shown the packet.
 */
bool shim_vhost_send_large(int vid, uint16_t ring, const struct shim_large_send *packet)
{
	uint16_t first = packet->header_lens[0];
	struct rte_mbuf rest = {.buf_addr = (void *)(packet->bytes + first), .data_len = packet->len - first};
	struct rte_mbuf head = {.buf_addr = (void *)packet->bytes, .data_len = first}, *chain = &head;

	head.pkt_len = packet->len;
	head.nb_segs = 2;
	head.next = &rest;
	head.ol_flags = RTE_MBUF_F_TX_TCP_SEG | (packet->is_v6 ? RTE_MBUF_F_TX_IPV6 : RTE_MBUF_F_TX_IPV4);
	head.l2_len = packet->header_lens[0];
	head.l3_len = packet->header_lens[1];
	head.l4_len = packet->header_lens[2];
	head.tso_segsz = packet->segment_size;
	return rte_vhost_enqueue_burst(vid, ring, &chain, 1) == 1;
}
