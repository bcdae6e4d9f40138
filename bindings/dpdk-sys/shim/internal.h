/* What the shim's files share. */

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>

#include <rte_errno.h>

static inline int last_error(void)
{
	return rte_errno != 0 ? -rte_errno : -EINVAL;
}

/* Whether this thread is in a driver's probe. */
extern __thread bool shim_is_probing;
/* Has the drivers report their links and resets. */
int shim_port_listen(void);
