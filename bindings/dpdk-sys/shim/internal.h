/* What the shim's files share. */

#include <errno.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>

#include <rte_errno.h>

static inline int last_error(void)
{
	return rte_errno != 0 ? -rte_errno : -EINVAL;
}

/* Returns when every thread that polls has been between bursts. */
void shim_await_pollers(void);
/* Waits, and is not waited for meanwhile by the above. */
void shim_thread_wait(sem_t *done);
/* Call it when probing the device of this name has failed. */
void shim_memif_forget(const char *name);
/* Calls act in such a way that no memif peer can come or go at the same time. */
int shim_memif_exclude_peers(int (*act)(uint16_t port), uint16_t port);
/* Whether this thread is in a driver's probe. */
extern __thread bool shim_is_probing;
/* Has the drivers report their links and resets. */
int shim_port_listen(void);
/* Closes the descriptors that departed memif peers had passed. No port may be stopping meanwhile. */
void shim_close_leftovers(void);
