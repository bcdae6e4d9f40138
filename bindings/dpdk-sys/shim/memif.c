/*
 * Repairs to DPDK's memif driver. It offers no hooks, so the program defines three functions that
 * the driver calls, and the dynamic linker prefers these to the libraries' own.
 */

#define _GNU_SOURCE
#define ALLOW_EXPERIMENTAL_API
#define ALLOW_INTERNAL_API

#include "internal.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <rte_alarm.h>
#include <rte_interrupts.h>

/*
 * When a peer goes away, DPDK's interrupt thread marks the port disconnected and unmaps the shared
 * rings, without waiting for a burst that is reading them.
 */
int munmap(void *address, size_t len)
{
	if (rte_thread_is_intr())
		shim_await_pollers();
	return syscall(SYS_munmap, address, len);
}

/* Drivers have these from a header that is not installed. */
struct rte_eth_dev *rte_eth_dev_allocated(const char *name);
int rte_eth_dev_release_port(struct rte_eth_dev *device);

/* A probe that fails at its socket keeps the port, and so the name could not be tried again. */
void shim_memif_forget(const char *name)
{
	struct rte_eth_dev *device = rte_eth_dev_allocated(name);

	if (device != NULL && strncmp(name, "net_memif", strlen("net_memif")) == 0)
		rte_eth_dev_release_port(device);
}

struct port_call {
	int (*act)(uint16_t port);
	uint16_t port;
	int result;
	sem_t done;
};

static void run_call(void *argument)
{
	struct port_call *call = argument;

	call->result = call->act(call->port);
	sem_post(&call->done);
}

/* Stopping a port frees what the interrupt thread frees when the peer leaves, so that thread does both. */
int shim_memif_exclude_peers(int (*act)(uint16_t port), uint16_t port)
{
	struct port_call call = {.act = act, .port = port};

	sem_init(&call.done, 0, 0);
	if (rte_eal_alarm_set(1, run_call, &call) != 0)
		run_call(&call);
	shim_thread_wait(&call.done);
	sem_destroy(&call.done);
	return call.result;
}

/*
 * When the last server on a socket closes, the driver frees the listener's handle, but leaves the
 * socket open and its callback in place. The name could never be used again, and the next client
 * would reach freed memory. So listeners are noted here, and closed with their handles.
 */
static struct listener {
	const struct rte_intr_handle *handle;
	rte_intr_callback_fn accept;
	void *argument;
} listeners[RTE_MAX_ETHPORTS];
static pthread_mutex_t listeners_lock = PTHREAD_MUTEX_INITIALIZER;

/* Puts next in the place of the listener that has this handle, and returns that. */
static struct listener exchange(const struct rte_intr_handle *handle, struct listener next)
{
	struct listener found = {0};

	pthread_mutex_lock(&listeners_lock);
	for (int i = 0; i < RTE_MAX_ETHPORTS; i++) {
		if (listeners[i].handle == handle) {
			found = listeners[i];
			listeners[i] = next;
			break;
		}
	}
	pthread_mutex_unlock(&listeners_lock);
	return found;
}

static bool is_listening(int fd)
{
	int listening = 0;
	socklen_t len = sizeof(listening);

	return getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &len) == 0 && listening;
}

int rte_intr_callback_register(const struct rte_intr_handle *handle, rte_intr_callback_fn callback,
			       void *argument)
{
	__typeof__(rte_intr_callback_register) *own = dlsym(RTLD_NEXT, __func__);
	int error = own(handle, callback, argument);

	if (error == 0 && is_listening(rte_intr_fd_get(handle)))
		exchange(NULL, (struct listener){handle, callback, argument});
	return error;
}

void rte_intr_instance_free(struct rte_intr_handle *handle)
{
	__typeof__(rte_intr_instance_free) *own = dlsym(RTLD_NEXT, __func__);
	struct listener listener = exchange(handle, (struct listener){0});

	/* A driver that has done this itself has no callback left. */
	if (listener.handle != NULL &&
	    rte_intr_callback_unregister_sync(handle, listener.accept, listener.argument) > 0)
		close(rte_intr_fd_get(handle));
	own(handle);
}
