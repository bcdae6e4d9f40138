/*
 * Guards for the control sockets of DPDK's memif and vhost drivers, whose peers are not trusted.
 *
 * The drivers wait for a peer without end, accept any number of connections, lose descriptors that
 * a refused peer has passed, and do not say why they refuse. They offer no hooks, so the program
 * defines the socket calls that they make, and the dynamic linker prefers these to libc's.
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

#include <rte_interrupts.h>
#include <rte_jhash.h>
#include <rte_log.h>

#define MAX_CONNECTIONS 512
/* Connections that have said nothing yet, over all sockets. The oldest gives way to a newcomer. */
#define MAX_SILENT 64
/* On one socket: a memif socket may serve every port, and a vhost socket serves one guest. */
#define MAX_MEMIF_PEERS (2 * RTE_MAX_ETHPORTS)
#define MAX_VHOST_PEERS 4
/* Regions and rings that memif peers have passed, and that the driver has not closed. */
#define MAX_PASSED 1024
#define MAX_PASSED_BY_ONE 512
/* One thread serves all vhost guests, and waits this long for the rest of a message. */
#define VHOST_PATIENCE_SECONDS 5
#define MEMIF_PATIENCE_SECONDS 1
#define ACCEPT_RETRY_MICROSECONDS 10000
#define NO_LISTENER (-1)
#define LEFT_OVER UINT64_MAX

/* The start of a message of the memif protocol. */
struct __attribute__((packed)) memif_message {
	uint16_t type;
	union {
		struct __attribute__((packed)) {
			uint16_t version;
			uint32_t id;
		} init;
		struct __attribute__((packed)) {
			uint32_t code;
			char reason[96];
		} disconnect;
	};
};
enum { MEMIF_INIT = 3, MEMIF_DISCONNECT = 8 };

static struct connection {
	/* Counts up from 1. Zero marks a free entry. */
	uint64_t serial;
	int fd;
	int listener;
	bool is_memif;
	bool has_spoken;
	/* It has been shut down, and the driver will close it. */
	bool is_evicted;
	uint32_t memif_id;
} connections[MAX_CONNECTIONS];

static struct passed {
	/* Of its connection, or LEFT_OVER once that has closed. Zero marks a free entry. */
	uint64_t serial;
	int fd;
} passed[MAX_PASSED];

__thread bool shim_is_probing;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

#define FOR_EACH(entry, table) \
	for (__typeof__(&table[0]) entry = table; entry < table + RTE_DIM(table); entry++)

static struct connection *find(int fd)
{
	FOR_EACH(connection, connections)
		if (connection->serial != 0 && connection->fd == fd)
			return connection;
	return NULL;
}

static int option(int fd, int name)
{
	int value = -1;
	socklen_t len = sizeof(value);

	return getsockopt(fd, SOL_SOCKET, name, &value, &len) == 0 ? value : -1;
}

/* The path of the listening end. */
static const char *path_of(int fd, bool is_ours, struct sockaddr_un *address)
{
	socklen_t len = sizeof(*address) - 1;

	memset(address, 0, sizeof(*address));
	if ((is_ours ? getsockname : getpeername)(fd, (struct sockaddr *)address, &len) != 0)
		return "?";
	return address->sun_path + (address->sun_path[0] == '\0');
}

/* Says whether there is room for it. The lock is held. */
static bool admit(int fd, int listener, bool is_memif)
{
	static uint64_t admitted;
	struct connection *vacant = NULL, *oldest = NULL;
	int silent = 0, peers = 0;

	FOR_EACH(other, connections) {
		if (other->serial == 0) {
			vacant = other;
		} else if (other->has_spoken) {
			peers += listener != NO_LISTENER && other->listener == listener;
		} else if (other->listener != NO_LISTENER && !other->is_evicted) {
			silent++;
			oldest = oldest == NULL || other->serial < oldest->serial ? other : oldest;
		}
	}
	if (vacant == NULL || peers >= (is_memif ? MAX_MEMIF_PEERS : MAX_VHOST_PEERS))
		return false;
	if (silent >= MAX_SILENT) {
		struct sockaddr_un address;

		RTE_LOG(WARNING, USER1, "closed a connection to %s that said nothing, as there are %d such\n",
			path_of(oldest->fd, true, &address), MAX_SILENT);
		oldest->is_evicted = true;
		shutdown(oldest->fd, SHUT_RDWR);
	}
	*vacant = (struct connection){.serial = ++admitted, .fd = fd, .listener = listener, .is_memif = is_memif};
	return true;
}

static bool set_patience(int fd, int seconds)
{
	const struct timeval patience = {.tv_sec = seconds};

	return setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) == 0 &&
	       setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) == 0;
}

/* From now on the peer cannot keep the driver waiting for long. */
static bool guard(int fd, int listener)
{
	bool is_memif = option(fd, SO_TYPE) == SOCK_SEQPACKET, is_admitted;

	if (is_memif ? fcntl(fd, F_SETFL, O_NONBLOCK) != 0 : !set_patience(fd, VHOST_PATIENCE_SECONDS))
		return false;
	if (!is_memif && listener == NO_LISTENER)
		return true;
	pthread_mutex_lock(&lock);
	is_admitted = admit(fd, listener, is_memif);
	pthread_mutex_unlock(&lock);
	return is_admitted;
}

/* Rust calls accept4, so only drivers come here. */
int accept(int listener, __SOCKADDR_ARG address, socklen_t *len)
{
	int fd = accept4(listener, address, len, 0), cause = errno;
	struct sockaddr_un own;

	if (fd < 0) {
		/* The connection stays in the backlog, so the driver would spin. */
		if (cause == EMFILE || cause == ENFILE)
			usleep(ACCEPT_RETRY_MICROSECONDS);
		errno = cause;
	} else if (option(fd, SO_DOMAIN) == AF_UNIX && !guard(fd, listener)) {
		RTE_LOG(WARNING, USER1, "refused a peer of %s, which has too many\n", path_of(fd, true, &own));
		close(fd);
		errno = ECONNABORTED;
		return -1;
	}
	return fd;
}

/*
 * A memif server has a backlog of one, so a client must be ready to wait its turn. But it waits only
 * once for a server that has stopped. Control calls are made one at a time, so this needs no lock.
 */
static int connect_to_memif(int fd, const struct sockaddr *address, socklen_t len)
{
	static uint32_t stopped[RTE_MAX_ETHPORTS], next;
	uint32_t server = rte_jhash(address, len, 0), *known = NULL;
	int result;

	FOR_EACH(entry, stopped)
		known = *entry == server ? entry : known;
	if (known != NULL ? fcntl(fd, F_SETFL, O_NONBLOCK) != 0 : !set_patience(fd, MEMIF_PATIENCE_SECONDS))
		return -1;
	result = syscall(SYS_connect, fd, address, len);
	if (result != 0 && errno == EAGAIN)
		*(known ?: &stopped[next++ % RTE_DIM(stopped)]) = server;
	else if (known != NULL)
		*known = 0;
	return result;
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t len)
{
	/* Rust's sockets are closed on exec. Of the drivers' only virtio-user's is, which a probe makes. */
	bool is_drivers = option(fd, SO_DOMAIN) == AF_UNIX && (shim_is_probing || fcntl(fd, F_GETFD) == 0);
	bool is_memif = is_drivers && option(fd, SO_TYPE) == SOCK_SEQPACKET;

	if (is_memif && connect_to_memif(fd, address.__sockaddr__, len) != 0)
		return -1;
	if (is_drivers && !guard(fd, NO_LISTENER)) {
		errno = EMFILE;
		return -1;
	}
	return is_memif ? 0 : syscall(SYS_connect, fd, address.__sockaddr__, len);
}

static const struct memif_message *memif_message_in(const struct msghdr *message, ssize_t len)
{
	bool is_whole = len >= (ssize_t)sizeof(struct memif_message) && message->msg_iovlen == 1;

	return is_whole ? message->msg_iov[0].iov_base : NULL;
}

static void log_disconnection(const struct connection *connection, const char *who,
			      const struct memif_message *message)
{
	char reason[sizeof(message->disconnect.reason) + 1] = {0};
	bool is_server = connection->listener != NO_LISTENER;
	struct sockaddr_un address;
	const char *path = path_of(connection->fd, is_server, &address);

	for (size_t at = 0; at < sizeof(reason) - 1 && message->disconnect.reason[at] != '\0'; at++) {
		char letter = message->disconnect.reason[at];

		reason[at] = letter >= ' ' && letter <= '~' ? letter : '?';
	}
	if (is_server)
		RTE_LOG(WARNING, USER1, "memif %s, id %u: %s: %s%s\n", path, connection->memif_id, who, reason,
			strcmp(reason, "Invalid ring index") == 0 ? ". A port has one queue each way" : "");
	else
		RTE_LOG(WARNING, USER1, "memif %s: %s: %s\n", path, who, reason);
}

/* Says whether there was room to note it. The lock is held. */
static bool note_passed(const struct connection *connection, int fd)
{
	struct passed *vacant = NULL;
	int count = 0;

	FOR_EACH(entry, passed) {
		vacant = entry->serial == 0 ? entry : vacant;
		count += entry->serial == connection->serial;
	}
	if (vacant == NULL || count >= MAX_PASSED_BY_ONE)
		return false;
	*vacant = (struct passed){connection->serial, fd};
	return true;
}

/* Says whether the driver may see the message. The lock is held. */
static bool note_memif_message(struct connection *connection, struct msghdr *message, ssize_t len)
{
	const struct memif_message *memif = memif_message_in(message, len);
	bool is_noted = true;

	for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part != NULL; part = CMSG_NXTHDR(message, part)) {
		if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
			continue;
		for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len; at += sizeof(int)) {
			int fd;

			memcpy(&fd, CMSG_DATA(part) + at, sizeof(fd));
			if (!note_passed(connection, fd)) {
				syscall(SYS_close, fd);
				is_noted = false;
			}
		}
	}
	if (memif != NULL && memif->type == MEMIF_INIT)
		connection->memif_id = memif->init.id;
	if (memif != NULL && memif->type == MEMIF_DISCONNECT)
		log_disconnection(connection, "the peer disconnected", memif);
	return is_noted;
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	ssize_t len = syscall(SYS_recvmsg, fd, message, flags);
	struct connection *connection;

	/* The workers read packet sockets with this flag, and must take no lock. */
	if (len < 0 || flags & MSG_TRUNC)
		return len;
	pthread_mutex_lock(&lock);
	connection = find(fd);
	if (connection != NULL) {
		connection->has_spoken |= len > 0;
		if (connection->is_memif && !note_memif_message(connection, message, len))
			len = 0;
	}
	pthread_mutex_unlock(&lock);
	return len;
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	ssize_t len = syscall(SYS_sendmsg, fd, message, flags);
	const struct connection *connection;
	int cause = errno;

	if (!rte_thread_is_intr())
		return len;
	pthread_mutex_lock(&lock);
	connection = find(fd);
	if (connection != NULL && connection->is_memif) {
		const struct memif_message *memif = memif_message_in(message, message->msg_iov[0].iov_len);

		if (memif != NULL && memif->type == MEMIF_DISCONNECT)
			log_disconnection(connection, "refused the peer", memif);
		/*
		 * If its greeting fails, the driver closes a socket that DPDK still watches, and the
		 * process aborts. So it is left to read the end of the connection instead.
		 */
		if (len < 0 && shutdown(fd, SHUT_RDWR) == 0)
			len = message->msg_iov[0].iov_len;
	}
	pthread_mutex_unlock(&lock);
	errno = cause;
	return len;
}

void shim_close_leftovers(void)
{
	pthread_mutex_lock(&lock);
	FOR_EACH(entry, passed) {
		if (entry->serial == LEFT_OVER) {
			entry->serial = 0;
			syscall(SYS_close, entry->fd);
		}
	}
	pthread_mutex_unlock(&lock);
}

int close(int fd)
{
	struct connection *connection;

	/* Rust's descriptors are closed on exec, and a child that it has forked must take no lock. */
	if (fcntl(fd, F_GETFD) == 0) {
		pthread_mutex_lock(&lock);
		connection = find(fd);
		FOR_EACH(entry, passed) {
			if (entry->fd == fd)
				entry->serial = 0;
			else if (connection != NULL && entry->serial == connection->serial)
				entry->serial = LEFT_OVER;
		}
		if (connection != NULL)
			connection->serial = 0;
		pthread_mutex_unlock(&lock);
	}
	return syscall(SYS_close, fd);
}
