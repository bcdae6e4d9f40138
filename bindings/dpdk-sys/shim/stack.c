/*
 * A pool whose buffers are a stack in ordinary memory. A buffer is not touched until all that came
 * before it are in use, so the pool takes only as much memory as it has ever needed, and the buffer
 * that it gives next is the one that is most likely to be in the cache. No NIC can reach them.
 */
#include "shim.h"

#include "internal.h"

#include <sys/mman.h>

#include <rte_mbuf.h>
#include <rte_mempool.h>
#include <rte_spinlock.h>

#define OPS_NAME "osmosis_stack"
/* Buffers longer than this are worth transparent hugepages. A pool of shorter ones may stay nearly empty. */
#define LONG_BUFFER 16384

struct stack {
	rte_spinlock_t lock;
	/* The buffers that have been used and are free, and the number that have ever been used. */
	uint32_t top;
	uint32_t used;
	char *buffers;
	size_t mapped;
	void *free[];
};

static size_t stride_of(const struct rte_mempool *pool)
{
	return pool->header_size + pool->elt_size + pool->trailer_size;
}

static int put(struct rte_mempool *pool, void *const *objects, unsigned count)
{
	struct stack *stack = pool->pool_data;

	rte_spinlock_lock(&stack->lock);
	for (unsigned i = 0; i < count; i++)
		stack->free[stack->top++] = objects[i];
	rte_spinlock_unlock(&stack->lock);
	return 0;
}

static int get(struct rte_mempool *pool, void **objects, unsigned count)
{
	struct stack *stack = pool->pool_data;
	unsigned reused, first;

	rte_spinlock_lock(&stack->lock);
	if (stack->top + (pool->size - stack->used) < count) {
		rte_spinlock_unlock(&stack->lock);
		return -ENOBUFS;
	}
	for (reused = 0; reused < count && stack->top > 0; reused++)
		objects[reused] = stack->free[--stack->top];
	first = stack->used;
	stack->used += count - reused;
	rte_spinlock_unlock(&stack->lock);
	/* These can take a page fault, so the lock is not held. */
	for (unsigned i = reused; i < count; i++) {
		objects[i] = stack->buffers + (first + i - reused) * stride_of(pool) + pool->header_size;
		rte_pktmbuf_init(pool, NULL, objects[i], 0);
	}
	return 0;
}

static unsigned available(const struct rte_mempool *pool)
{
	struct stack *stack = pool->pool_data;
	unsigned count;

	rte_spinlock_lock(&stack->lock);
	count = stack->top + (pool->size - stack->used);
	rte_spinlock_unlock(&stack->lock);
	return count;
}

static int map(struct rte_mempool *pool)
{
	size_t head = RTE_ALIGN_CEIL(sizeof(struct stack) + pool->size * sizeof(void *), RTE_CACHE_LINE_SIZE);
	size_t len = head + pool->size * stride_of(pool);
	struct stack *stack = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (stack == MAP_FAILED)
		return -errno;
	/* A kernel without transparent hugepages refuses this, and needs no advice. */
	(void)madvise(stack, len, pool->elt_size > LONG_BUFFER ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
	rte_spinlock_init(&stack->lock);
	stack->buffers = (char *)stack + head;
	stack->mapped = len;
	pool->pool_data = stack;
	return 0;
}

static void unmap(struct rte_mempool *pool)
{
	struct stack *stack = pool->pool_data;

	if (stack != NULL && munmap(stack, stack->mapped) != 0)
		RTE_LOG(WARNING, USER1, "cannot unmap the buffers of %s\n", pool->name);
}

static const struct rte_mempool_ops ops = {
	.name = OPS_NAME, .alloc = map, .free = unmap, .enqueue = put, .dequeue = get, .get_count = available};

RTE_MEMPOOL_REGISTER_OPS(ops);

int shim_stack_create(const char *name, uint32_t buffers, uint16_t room, struct rte_mempool **pool)
{
	struct rte_pktmbuf_pool_private layout = {.mbuf_data_room_size = RTE_PKTMBUF_HEADROOM + room};
	int result;

	*pool = rte_mempool_create_empty(name, buffers, SHIM_MBUF_OVERHEAD + room, 0, sizeof(layout), SOCKET_ID_ANY, 0);
	if (*pool == NULL)
		return last_error();
	rte_pktmbuf_pool_init(*pool, &layout);
	result = rte_mempool_set_ops_byname(*pool, OPS_NAME, NULL) ?: map(*pool);
	if (result != 0)
		rte_mempool_free(*pool);
	return result;
}

bool shim_pool_is_stack(const struct rte_mempool *pool)
{
	return rte_mempool_get_ops(pool->ops_index)->dequeue == get;
}

void shim_stack_free(struct rte_mempool *pool)
{
	rte_mempool_free(pool);
}
