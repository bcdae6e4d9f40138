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
	/* Eight aligned bytes, which shim_init claims as a dynamic field. */
	SHIM_MBUF_STAMP = (offsetof(struct rte_mbuf, dynfield1) + 7) & ~7,
	SHIM_MBUF_OVERHEAD = sizeof(struct rte_mbuf) + RTE_PKTMBUF_HEADROOM,
	SHIM_MAX_PORTS = RTE_MAX_ETHPORTS,
	SHIM_POOL_CACHE = RTE_MEMPOOL_CACHE_MAX_SIZE,
};

typedef void shim_logger(const char *text, size_t len);

int shim_init(int argc, char **argv, shim_logger *logger);
int shim_thread_enter(void);
void shim_thread_quiesce(void);
void shim_thread_leave(void);

int shim_pool_create(const char *name, uint32_t buffers, uint16_t room, struct rte_mempool **pool);
uint32_t shim_pool_in_use(const struct rte_mempool *pool);

/* NULL if the pool is empty or its buffers are shorter than len. */
struct rte_mbuf *shim_mbuf_alloc(struct rte_mempool *pool, uint16_t len);
/* False if it has too many references. */
bool shim_mbuf_share(struct rte_mbuf *mbuf);
void shim_mbuf_free(struct rte_mbuf *mbuf);

int shim_port_probe(const char *device);
int shim_port_find(const char *name, uint16_t *port);
int shim_port_cable(const char *name, uint32_t frames, uint16_t ports[2]);
int shim_port_max_mtu(uint16_t port, uint16_t *mtu);
int shim_port_start(uint16_t port, struct rte_mempool *pool, uint16_t mtu, uint16_t rx_queues,
		    uint16_t descriptors);
void shim_port_close(uint16_t port);
bool shim_port_link_up(uint16_t port);
uint64_t shim_port_missed(uint16_t port);

uint16_t shim_rx_burst(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count);
uint16_t shim_tx_burst(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count);
