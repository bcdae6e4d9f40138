/*
 * Guards for the sockets of DPDK's vhost library and virtio-user driver, whose peers are not trusted.
 *
 * They wait for a peer without end, and accept any number of connections. They offer no hooks, so
 * the program defines the socket calls that they make, and the dynamic linker prefers these to libc's.
 */
#define _GNU_SOURCE

#include "internal.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <rte_common.h>
#include <rte_log.h>

#define MAX_CONNECTIONS 512
/* Connections that have said nothing yet, over all sockets. The oldest gives way to a newcomer. */
#define MAX_SILENT 64
/* On one socket, which serves one guest. */
#define MAX_PEERS 4
/* One thread serves all guests, and waits this long for the rest of a message. */
#define PATIENCE_SECONDS 5
#define ACCEPT_RETRY_MICROSECONDS 10000

static struct connection {
	/* Counts up from 1. Zero marks a free entry. */
	uint64_t serial;
	int fd;
	int listener;
	bool has_spoken;
	/* It has been shut down, and the library will close it. */
	bool is_evicted;
} connections[MAX_CONNECTIONS];

__thread bool shim_is_probing;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

#define FOR_EACH(entry) for (struct connection *entry = connections; entry < connections + MAX_CONNECTIONS; entry++)

static bool is_local(int fd)
{
	int domain = -1;
	socklen_t len = sizeof(domain);

	return getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &len) == 0 && domain == AF_UNIX;
}

static const char *path_of(int fd, struct sockaddr_un *address)
{
	socklen_t len = sizeof(*address) - 1;

	memset(address, 0, sizeof(*address));
	return getsockname(fd, (struct sockaddr *)address, &len) == 0 ? address->sun_path : "?";
}

/* Says whether there is room for it. */
static bool admit(int fd, int listener)
{
	static uint64_t admitted;
	struct connection *vacant = NULL, *oldest = NULL;
	int silent = 0, peers = 0;
	bool has_room;

	pthread_mutex_lock(&lock);
	FOR_EACH(other) {
		if (other->serial == 0) {
			vacant = other;
		} else if (other->has_spoken) {
			peers += other->listener == listener;
		} else if (!other->is_evicted) {
			silent++;
			oldest = oldest == NULL || other->serial < oldest->serial ? other : oldest;
		}
	}
	has_room = vacant != NULL && peers < MAX_PEERS;
	if (has_room && silent >= MAX_SILENT) {
		struct sockaddr_un address;

		RTE_LOG(WARNING, USER1, "closed a connection to %s that said nothing, as there are %d such\n",
			path_of(oldest->fd, &address), MAX_SILENT);
		oldest->is_evicted = true;
		shutdown(oldest->fd, SHUT_RDWR);
	}
	if (has_room)
		*vacant = (struct connection){.serial = ++admitted, .fd = fd, .listener = listener};
	pthread_mutex_unlock(&lock);
	return has_room;
}

/* From now on the peer cannot keep DPDK waiting for long. */
static bool set_patience(int fd)
{
	const struct timeval patience = {.tv_sec = PATIENCE_SECONDS};

	return setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) == 0 &&
	       setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) == 0;
}

/* Rust calls accept4, so only DPDK comes here. */
int accept(int listener, __SOCKADDR_ARG address, socklen_t *len)
{
	int fd = accept4(listener, address, len, 0), cause = errno;
	struct sockaddr_un own;

	if (fd < 0) {
		/* The connection stays in the backlog, so the library would spin. */
		if (cause == EMFILE || cause == ENFILE)
			usleep(ACCEPT_RETRY_MICROSECONDS);
		errno = cause;
	} else if (is_local(fd) && !(set_patience(fd) && admit(fd, listener))) {
		RTE_LOG(WARNING, USER1, "refused a peer of %s, which has too many\n", path_of(fd, &own));
		close(fd);
		errno = ECONNABORTED;
		return -1;
	}
	return fd;
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t len)
{
	/* Rust's sockets are closed on exec. Of DPDK's only virtio-user's is, which a probe makes. */
	if (is_local(fd) && (shim_is_probing || fcntl(fd, F_GETFD) == 0) && !set_patience(fd))
		return -1;
	return syscall(SYS_connect, fd, address.__sockaddr__, len);
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	ssize_t len = syscall(SYS_recvmsg, fd, message, flags);

	/* The workers read packet sockets with this flag, and must take no lock. */
	if (len <= 0 || flags & MSG_TRUNC)
		return len;
	pthread_mutex_lock(&lock);
	FOR_EACH(connection)
		connection->has_spoken |= connection->serial != 0 && connection->fd == fd;
	pthread_mutex_unlock(&lock);
	return len;
}

int close(int fd)
{
	/* Rust's descriptors are closed on exec, and a child that it has forked must take no lock. */
	if (fcntl(fd, F_GETFD) == 0) {
		pthread_mutex_lock(&lock);
		FOR_EACH(connection)
			connection->serial = connection->fd == fd ? 0 : connection->serial;
		pthread_mutex_unlock(&lock);
	}
	return syscall(SYS_close, fd);
}
