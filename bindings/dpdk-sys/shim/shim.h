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
	SHIM_MBUF_OVERHEAD = sizeof(struct rte_mbuf) + RTE_PKTMBUF_HEADROOM,
	SHIM_MAX_PORTS = RTE_MAX_ETHPORTS,
	SHIM_POOL_CACHE = RTE_MEMPOOL_CACHE_MAX_SIZE,
};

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
void shim_thread_quiesce(void);
void shim_thread_leave(void);

/* A node of -1 is any. */
int shim_pool_create(const char *name, uint32_t buffers, uint16_t room, int node,
		     struct rte_mempool **pool);
uint32_t shim_pool_in_use(const struct rte_mempool *pool);

/* NULL if the pool is empty or its buffers are shorter than len. */
struct rte_mbuf *shim_mbuf_alloc(struct rte_mempool *pool, uint16_t len);
/* False if it has too many references. */
bool shim_mbuf_share(struct rte_mbuf *mbuf);
/* Makes it longer or shorter at the front. False if it is shared or there is no room. */
bool shim_mbuf_grow(struct rte_mbuf *mbuf, int bytes);
/* Gathers a chain into its first buffer. False if there is no room. */
bool shim_mbuf_linearize(struct rte_mbuf *mbuf);
struct rte_mempool *shim_mbuf_pool(const struct rte_mbuf *mbuf);
void shim_mbuf_free(struct rte_mbuf *mbuf);

/* The name is the start of the device string, and no port has it. */
int shim_port_probe(const char *name, const char *device);
/* By its own name, or by that of a device that has no other port. */
int shim_port_find(const char *name, uint16_t *port);
int shim_port_cable(const char *name, uint32_t frames, uint16_t ports[2]);
int shim_port_limits(uint16_t port, struct shim_limits *limits);
int shim_port_configure(uint16_t port, struct shim_setup *setup);
int shim_port_start(uint16_t port);
int shim_port_stop(uint16_t port);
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
