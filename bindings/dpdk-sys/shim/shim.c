#define _GNU_SOURCE

#include "shim.h"

#include "internal.h"

#include <stdio.h>
#include <string.h>

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_malloc.h>
#include <rte_mbuf.h>
#include <rte_mbuf_dyn.h>
#include <rte_mbuf_pool_ops.h>
#include <rte_timer.h>

#define FIELD_IS(field, type) \
	_Static_assert(sizeof(((struct rte_mbuf *)0)->field) == sizeof(type), #field)
FIELD_IS(buf_addr, void *);
FIELD_IS(data_off, uint16_t);
FIELD_IS(pkt_len, uint32_t);
FIELD_IS(data_len, uint16_t);
FIELD_IS(buf_len, uint16_t);
FIELD_IS(refcnt, uint16_t);
FIELD_IS(ol_flags, uint64_t);
FIELD_IS(pool, void *);

static __thread bool is_poller;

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

int shim_init(int argc, char **argv, shim_logger *logger, size_t *stamp_offset)
{
	static const struct rte_mbuf_dynfield stamp = {
		.name = "osmosis_stamp", .size = sizeof(uint64_t), .align = sizeof(uint64_t)};
	int result;

	silence_printf(argc, argv);
	rte_openlog_stream(fopencookie(logger, "w", (cookie_io_functions_t){.write = write_log}));
	/* Drivers claim fields of their own while they are probed, so any offset must do. */
	if (rte_eal_init(argc, argv) < 0 || (result = rte_mbuf_dynfield_register(&stamp)) < 0)
		return last_error();
	*stamp_offset = result;
	result = rte_timer_subsystem_init();
	if (result != 0 && result != -EALREADY)
		return result;
	return shim_port_listen();
}

int shim_tend(void)
{
	return rte_lcore_id() == rte_get_main_lcore() ? rte_timer_manage() : -EPERM;
}

int shim_thread_enter(void)
{
	/* Of two pollers on one thread, the first to leave would take the lcore from both. */
	if (is_poller)
		return -EALREADY;
	if (rte_thread_register() != 0)
		return last_error();
	is_poller = true;
	return 0;
}

void shim_thread_leave(void)
{
	rte_thread_unregister();
	is_poller = false;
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

int shim_pool_create(const char *name, uint32_t buffers, uint16_t room, int node,
		     struct rte_mempool **pool)
{
	struct rte_pktmbuf_pool_private layout = {.mbuf_data_room_size = RTE_PKTMBUF_HEADROOM + room};
	bool is_packed = !rte_eal_has_hugepages() && rte_eal_iova_mode() == RTE_IOVA_VA;
	int result;

	*pool = rte_mempool_create_empty(name, buffers, SHIM_MBUF_OVERHEAD + room, SHIM_POOL_CACHE,
					 sizeof(layout), node,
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

bool shim_mbuf_alloc_bulk(struct rte_mempool *pool, struct rte_mbuf **mbufs, unsigned count)
{
	return rte_pktmbuf_alloc_bulk(pool, mbufs, count) == 0;
}

void shim_mbuf_free_bulk(struct rte_mbuf **mbufs, unsigned count)
{
	rte_pktmbuf_free_bulk(mbufs, count);
}

void shim_mbuf_gather(const struct rte_mbuf *mbuf, void *into, uint32_t len)
{
	const void *bytes = rte_pktmbuf_read(mbuf, 0, len, into);

	if (bytes != NULL && bytes != into)
		memcpy(into, bytes, len);
}

uint16_t shim_mbuf_segment_size(const struct rte_mbuf *mbuf)
{
	return mbuf->tso_segsz;
}

void shim_mbuf_set_segment_size(struct rte_mbuf *mbuf, uint16_t size)
{
	mbuf->ol_flags = (mbuf->ol_flags & SHIM_MBUF_IS_ATTACHED) | (size != 0 ? SHIM_MBUF_HAS_SEGMENTS : 0);
	mbuf->tso_segsz = size;
}

bool shim_mbuf_linearize(struct rte_mbuf *mbuf)
{
	return RTE_MBUF_DIRECT(mbuf) && rte_mbuf_refcnt_read(mbuf) == 1 && rte_pktmbuf_linearize(mbuf) == 0;
}

void shim_mbuf_free(struct rte_mbuf *mbuf)
{
	rte_pktmbuf_free(mbuf);
}
