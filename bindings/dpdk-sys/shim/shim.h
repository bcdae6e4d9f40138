/* All of DPDK that Rust sees. An int result is 0 or a negated errno. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <rte_mbuf_core.h>

/* A call for each field would cost more than the switching, so Rust reads these itself. */
enum shim_layout {
	SHIM_MBUF_BUF_ADDR = offsetof(struct rte_mbuf, buf_addr),
	SHIM_MBUF_DATA_OFF = offsetof(struct rte_mbuf, data_off),
	SHIM_MBUF_PKT_LEN = offsetof(struct rte_mbuf, pkt_len),
	SHIM_MBUF_DATA_LEN = offsetof(struct rte_mbuf, data_len),
	SHIM_MBUF_BUF_LEN = offsetof(struct rte_mbuf, buf_len),
	SHIM_MBUF_REFCNT = offsetof(struct rte_mbuf, refcnt),
	SHIM_MBUF_OL_FLAGS = offsetof(struct rte_mbuf, ol_flags),
	SHIM_MBUF_POOL = offsetof(struct rte_mbuf, pool),
	SHIM_MBUF_HEADROOM = RTE_PKTMBUF_HEADROOM,
	SHIM_MBUF_OVERHEAD = sizeof(struct rte_mbuf) + RTE_PKTMBUF_HEADROOM,
	SHIM_MAX_PORTS = RTE_MAX_ETHPORTS,
	SHIM_POOL_CACHE = RTE_MEMPOOL_CACHE_MAX_SIZE,
};

static const uint64_t SHIM_MBUF_IS_ATTACHED = RTE_MBUF_F_INDIRECT | RTE_MBUF_F_EXTERNAL;
static const uint64_t SHIM_MBUF_HAS_SEGMENTS = RTE_MBUF_F_RX_LRO;
static const uint64_t SHIM_MBUF_CHECKSUM_STATE = RTE_MBUF_F_RX_L4_CKSUM_MASK;
static const uint64_t SHIM_MBUF_CHECKSUM_UNFINISHED = RTE_MBUF_F_RX_L4_CKSUM_NONE;

struct shim_limits {
	const char *driver;
	uint16_t mtu;
	uint16_t rx_queues;
};

/* What a NIC's own MAC does about PAUSE frames. */
struct shim_pauses {
	bool sends;
	bool obeys;
	bool passes_up;
};

/* What is asked for. Configuring changes it to what the device gives. */
struct shim_setup {
	struct rte_mempool *pool;
	uint16_t mtu;
	uint16_t rx_queues;
	uint16_t tx_queues;
	uint16_t rx_descriptors;
	uint16_t tx_descriptors;
	bool has_rss;
	bool has_interrupts;
	bool has_link_interrupt;
	/* Whether it is given no frames while it is known to have no link. */
	bool needs_link;
};

struct shim_losses {
	uint64_t ring_full;
	uint64_t rx_errors;
	uint64_t no_buffer;
	uint64_t tx_errors;
};

typedef void shim_logger(const char *text, size_t len);

/* It claims eight aligned bytes in every buffer, and says where they are. */
int shim_init(int argc, char **argv, shim_logger *logger, size_t *stamp_offset);
/* Call it from the thread that called shim_init. */
int shim_tend(void);
int shim_thread_enter(void);
void shim_thread_leave(void);

/* A node of -1 is any. */
int shim_pool_create(const char *name, uint32_t buffers, uint16_t room, int node,
		     struct rte_mempool **pool);
/* Its buffers are in ordinary memory, which is not touched until they are needed. */
int shim_stack_create(const char *name, uint32_t buffers, uint16_t room, struct rte_mempool **pool);
bool shim_pool_is_stack(const struct rte_mempool *pool);
void shim_stack_free(struct rte_mempool *pool);
uint32_t shim_pool_in_use(const struct rte_mempool *pool);

/* NULL if the pool is empty or its buffers are shorter than len. */
struct rte_mbuf *shim_mbuf_alloc(struct rte_mempool *pool, uint16_t len);
/* False if it has too many references. */
bool shim_mbuf_share(struct rte_mbuf *mbuf);
/* All of them are empty. False, and none is taken, if the pool has fewer. */
bool shim_mbuf_alloc_bulk(struct rte_mempool *pool, struct rte_mbuf **mbufs, unsigned count);
void shim_mbuf_free_bulk(struct rte_mbuf **mbufs, unsigned count);
/* Copies the first len bytes of a chain, which has that many. */
void shim_mbuf_gather(const struct rte_mbuf *mbuf, void *into, uint32_t len);
uint16_t shim_mbuf_segment_size(const struct rte_mbuf *mbuf);
/* It clears all that the driver had said of the frame. */
void shim_mbuf_set_segment_size(struct rte_mbuf *mbuf, uint16_t size);
/* Gathers a chain into its first buffer. False if there is no room. */
bool shim_mbuf_linearize(struct rte_mbuf *mbuf);
void shim_mbuf_free(struct rte_mbuf *mbuf);

int shim_port_probe(const char *device);
/* By its own name, or by that of a device that has no other port. */
int shim_port_find(const char *name, uint16_t *port);
int shim_port_cable(const char *name, uint32_t frames, uint16_t ports[2]);
int shim_port_limits(uint16_t port, struct shim_limits *limits);
int shim_port_configure(uint16_t port, struct shim_setup *setup);
int shim_port_start(uint16_t port);
int shim_port_close(uint16_t port);
int shim_port_get_mtu(uint16_t port, uint16_t *mtu);
int shim_port_set_mtu(uint16_t port, uint16_t mtu);
int shim_port_get_pauses(uint16_t port, struct shim_pauses *pauses);
int shim_port_set_pauses(uint16_t port, struct shim_pauses pauses);
int shim_port_set_promiscuous(uint16_t port);
int shim_port_address(uint16_t port, uint8_t address[6]);
/* The speed is zero if the driver does not know it. */
bool shim_port_link_up(uint16_t port, uint32_t *megabits);
bool shim_port_needs_reset(uint16_t port);
int shim_port_losses(uint16_t port, struct shim_losses *losses);
/* One of the driver's extended statistics. */
int shim_port_counter(uint16_t port, const char *name, uint64_t *value);

/* The descriptor that an armed queue signals when a frame comes, or -1. */
int shim_rx_interrupt(uint16_t port, uint16_t queue);
int shim_rx_arm(uint16_t port, uint16_t queue, bool is_armed);
uint16_t shim_rx_burst(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count);
uint16_t shim_tx_burst(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count);

/* These are called on DPDK's vhost thread, with the number that it gives each connection. */
struct shim_vhost_events {
	int (*connected)(int vid);
	int (*started)(int vid);
	void (*stopped)(int vid);
	int (*ring_changed)(int vid, uint16_t ring, int is_enabled);
};

struct shim_vhost_options {
	bool is_client;
	bool has_iommu;
	bool has_postcopy;
	bool has_tso;
};

/* The events must be the same in every call. */
int shim_vhost_open(const char *path, struct shim_vhost_options options, struct shim_vhost_events events);
int shim_vhost_close(const char *path);
int shim_vhost_path(int vid, char *path, size_t len);
/* The virtio features that the guest has accepted. */
uint64_t shim_vhost_features(int vid);
uint16_t shim_vhost_rings(int vid);
/* The descriptor that the guest signals when it has filled a ring, or a negative number. */
int shim_vhost_kick(int vid, uint16_t ring);
int shim_vhost_arm(int vid, uint16_t ring, bool is_armed);
uint32_t shim_vhost_waiting(int vid, uint16_t ring);
/* The buffers that the guest has offered, in a split ring that it reads. */
uint16_t shim_vhost_offered(int vid, uint16_t ring);
uint16_t shim_vhost_receive(int vid, uint16_t ring, struct rte_mempool *pool, struct rte_mbuf **mbufs, uint16_t count);
/* It copies the frames, which stay the caller's. */
uint16_t shim_vhost_send(int vid, uint16_t ring, struct rte_mbuf *const *mbufs, uint16_t count);

/* A TCP packet whose checksum and segmentation are left to the guest. */
struct shim_large_send {
	const uint8_t *bytes;
	uint16_t len;
	uint16_t header_lens[3];
	uint16_t segment_size;
	bool is_v6;
};

bool shim_vhost_send_large(int vid, uint16_t ring, const struct shim_large_send *packet);
