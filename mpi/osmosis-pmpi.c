/*
 * Has osmosis switches combine MPI_Barrier, MPI_Bcast and MPI_Allreduce, and leaves all else to the MPI library.
 *
 * MPI libraries differ in their binary interfaces, so build this with the one that the program uses:
 *
 *     mpicc -O2 -shared -fPIC osmosis-pmpi.c -lfabric -o libosmosis-pmpi.so
 *
 * Every rank of a communicator must take the same way. So each choice depends only on arguments that MPI
 * requires to agree, or is agreed on when the communicator is first used.
 */

#include <mpi.h>
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* The MPI library's own algorithms spread longer vectors over more links. */
    MAX_BYTES = 4096,
    /* What the provider allows one endpoint. */
    MAX_GROUPS = 16,
    MAX_NAME = 64,
    /* The MPI library must go on with its own messages, or a peer could never reach the collective. */
    POLLS_PER_PROBE = 64,
};

/* How an operation stands. Its address is the operation's context. */
typedef atomic_int status;
enum { PENDING, DONE, FAILED };

struct group {
    struct fid_mc *handle;
    int size;
    fi_addr_t members[];
};

/* What the ranks of a communicator tell each other. */
struct introduction {
    bool can_join;
    char name[MAX_NAME];
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
/* Held during a join, since the provider needs joins in the same order everywhere. */
static pthread_mutex_t joining = PTHREAD_MUTEX_INITIALIZER;
static atomic_int groups;
static int key = MPI_KEYVAL_INVALID;
static bool is_open;
static struct fid_av *vector;
static struct fid_cq *completions;
static struct fid_eq *events;
static struct fid_ep *endpoint;
/* Nothing is sent in it, so a probe there finds nothing, and makes the MPI library work. */
static MPI_Comm silent;

static void leave(struct group *group)
{
    if (group->handle) {
        fi_close(&group->handle->fid);
        groups--;
    }
    fi_av_remove(vector, group->members, group->size, 0);
    free(group);
}

static int forget(MPI_Comm comm, int keyval, void *group, void *extra)
{
    (void)comm, (void)keyval, (void)extra;
    if (group)
        leave(group);
    return MPI_SUCCESS;
}

/* The endpoint lasts as long as the process. */
static void open_endpoint(void)
{
    struct fi_info *hints = fi_allocinfo(), *info = NULL;
    struct fid_fabric *fabric;
    struct fid_domain *domain;

    if (PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, forget, &key, NULL) != MPI_SUCCESS ||
        PMPI_Comm_split(MPI_COMM_SELF, 0, 0, &silent) != MPI_SUCCESS || !hints)
        return;
    hints->caps = FI_COLLECTIVE;
    hints->fabric_attr->prov_name = strdup("osmosis");
    is_open = !fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info) && !fi_fabric(info->fabric_attr, &fabric, NULL) &&
              !fi_domain(fabric, info, &domain, NULL) && !fi_eq_open(fabric, &(struct fi_eq_attr){0}, &events, NULL) &&
              !fi_av_open(domain, &(struct fi_av_attr){0}, &vector, NULL) &&
              !fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &completions, NULL) &&
              !fi_endpoint(domain, info, &endpoint, NULL) && !fi_ep_bind(endpoint, &vector->fid, 0) &&
              !fi_ep_bind(endpoint, &events->fid, 0) && !fi_ep_bind(endpoint, &completions->fid, FI_TRANSMIT | FI_RECV) &&
              !fi_enable(endpoint);
    fi_freeinfo(info);
    fi_freeinfo(hints);
}

/* Any thread may find another's completion. Returns whether the operation has succeeded. */
static bool wait_for(status *operation, bool is_join)
{
    for (unsigned polls = 1; *operation == PENDING; polls++) {
        struct fi_cq_err_entry completion = {0};
        struct fi_eq_err_entry event = {0};
        uint32_t kind;
        int is_found;

        ssize_t count = fi_cq_read(completions, &completion, 1);
        if (count == 1 || (count == -FI_EAVAIL && fi_cq_readerr(completions, &completion, 0) == 1))
            *(status *)completion.op_context = count == 1 ? DONE : FAILED;
        count = is_join ? fi_eq_read(events, &kind, &event, sizeof event, 0) : 0;
        if (count > 0 || (count == -FI_EAVAIL && fi_eq_readerr(events, &event, 0) > 0))
            *(status *)event.context = count > 0 ? DONE : FAILED;
        if (polls % POLLS_PER_PROBE == 0)
            PMPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, silent, &is_found, MPI_STATUS_IGNORE);
    }
    return *operation == DONE;
}

static bool join(struct group *group, const struct introduction *ranks, int size)
{
    struct fi_av_set_attr empty = {.start_addr = FI_ADDR_NOTAVAIL, .end_addr = FI_ADDR_NOTAVAIL};
    struct fid_av_set *set;
    status joined = PENDING;

    if (fi_av_set(vector, &empty, &set, NULL))
        return false;
    while (group->size < size && fi_av_insert(vector, ranks[group->size].name, 1, &group->members[group->size], 0, NULL) == 1)
        fi_av_set_insert(set, group->members[group->size++]);
    bool has_begun = group->size == size && !fi_join_collective(endpoint, FI_ADDR_NOTAVAIL, set, 0, &group->handle, &joined);
    fi_close(&set->fid);
    groups += has_begun;
    return has_begun && wait_for(&joined, true);
}

/* Makes a group of a communicator's ranks, unless any of them cannot be in it. */
static struct group *form_group(MPI_Comm comm, int size)
{
    struct group *group = calloc(1, sizeof *group + size * sizeof(fi_addr_t));
    struct introduction own = {0}, *ranks = calloc(size, sizeof own);
    if (!group || !ranks)
        PMPI_Abort(comm, MPI_ERR_NO_MEM);

    bool has_turn = pthread_mutex_trylock(&joining) == 0;
    own.can_join = is_open && has_turn && groups < MAX_GROUPS && !fi_getname(&endpoint->fid, own.name, &(size_t){MAX_NAME});
    int is_joined = PMPI_Allgather(&own, sizeof own, MPI_BYTE, ranks, sizeof own, MPI_BYTE, comm) == MPI_SUCCESS;
    for (int rank = 0; rank < size; rank++)
        is_joined = is_joined && ranks[rank].can_join;
    is_joined = is_joined && join(group, ranks, size);
    if (has_turn)
        pthread_mutex_unlock(&joining);
    free(ranks);
    if (PMPI_Allreduce(MPI_IN_PLACE, &is_joined, 1, MPI_INT, MPI_LAND, comm) == MPI_SUCCESS && is_joined)
        return group;
    is_open ? leave(group) : free(group);
    return NULL;
}

/* NULL if the MPI library is to do this communicator's collectives. */
static struct group *group_of(MPI_Comm comm)
{
    struct group *group = NULL;
    int is_known, is_inter, size;

    pthread_once(&once, open_endpoint);
    if (comm == MPI_COMM_NULL || PMPI_Comm_get_attr(comm, key, &group, &is_known) != MPI_SUCCESS || is_known)
        return group;
    if (PMPI_Comm_test_inter(comm, &is_inter) == MPI_SUCCESS && !is_inter && PMPI_Comm_size(comm, &size) == MPI_SUCCESS && size > 1)
        group = form_group(comm, size);
    PMPI_Comm_set_attr(comm, key, group);
    return group;
}

static int finish(ssize_t posted, status *operation, MPI_Comm comm)
{
    if (posted == 0 && wait_for(operation, false))
        return MPI_SUCCESS;
    PMPI_Comm_call_errhandler(comm, MPI_ERR_OTHER);
    return MPI_ERR_OTHER;
}

/* The bytes of so many items, or more than MAX_BYTES if the MPI library is to judge them. */
static long long bytes_of(int count, MPI_Datatype type)
{
    int size;
    bool is_valid = count >= 0 && type != MPI_DATATYPE_NULL && PMPI_Type_size(type, &size) == MPI_SUCCESS && size >= 0;
    return is_valid ? (long long)count * size : MAX_BYTES + 1;
}

/* Finds libfabric's name for a type of numbers, and says whether it has one. */
static bool translate_type(MPI_Datatype type, enum fi_datatype *result)
{
    const MPI_Datatype signed_types[] = {MPI_SIGNED_CHAR, MPI_SHORT, MPI_INT, MPI_LONG, MPI_LONG_LONG,
                                         MPI_INT8_T, MPI_INT16_T, MPI_INT32_T, MPI_INT64_T};
    const MPI_Datatype unsigned_types[] = {MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT, MPI_UNSIGNED, MPI_UNSIGNED_LONG, MPI_UNSIGNED_LONG_LONG,
                                           MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T};

    for (size_t nth = 0; nth < sizeof signed_types / sizeof(MPI_Datatype); nth++) {
        if (type == signed_types[nth] || type == unsigned_types[nth]) {
            /* libfabric lists each width in turn, signed and then unsigned. */
            *result = FI_INT8 + 2 * __builtin_ctzll(bytes_of(1, type)) + (type == unsigned_types[nth]);
            return true;
        }
    }
    *result = type == MPI_FLOAT ? FI_FLOAT : FI_DOUBLE;
    return type == MPI_FLOAT || type == MPI_DOUBLE;
}

/* The same for an operator on that type. */
static bool translate_operator(MPI_Op op, enum fi_datatype type, enum fi_op *result)
{
    const MPI_Op theirs[] = {MPI_SUM, MPI_MIN, MPI_MAX, MPI_PROD, MPI_BAND, MPI_BOR, MPI_BXOR, MPI_LAND, MPI_LOR, MPI_LXOR};
    const enum fi_op ours[] = {FI_SUM, FI_MIN, FI_MAX, FI_PROD, FI_BAND, FI_BOR, FI_BXOR, FI_LAND, FI_LOR, FI_LXOR};
    const size_t for_floats = 4, count = type >= FI_FLOAT ? for_floats : sizeof ours / sizeof *ours;

    for (size_t nth = 0; nth < count; nth++) {
        if (op == theirs[nth]) {
            *result = ours[nth];
            return true;
        }
    }
    return false;
}

int MPI_Barrier(MPI_Comm comm)
{
    const struct group *group = group_of(comm);
    status operation = PENDING;

    if (!group)
        return PMPI_Barrier(comm);
    return finish(fi_barrier(endpoint, fi_mc_addr(group->handle), &operation), &operation, comm);
}

/* Ranks may lay the same data out in different types, so it travels packed. */
int MPI_Bcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm)
{
    const long long bytes = bytes_of(count, type);
    /* The ranks of an intercommunicator may give different counts, and none has a group. */
    const struct group *group = bytes > 0 && bytes <= MAX_BYTES ? group_of(comm) : NULL;
    char packed[MAX_BYTES];
    status operation = PENDING;
    int rank, position = 0;

    if (!group || root < 0 || root >= group->size)
        return PMPI_Bcast(buffer, count, type, root, comm);
    int outcome = PMPI_Comm_rank(comm, &rank);
    if (outcome == MPI_SUCCESS && rank == root)
        outcome = PMPI_Pack(buffer, count, type, packed, bytes, &position, comm);
    if (outcome != MPI_SUCCESS)
        return outcome;
    ssize_t posted = fi_broadcast(endpoint, packed, bytes, NULL, fi_mc_addr(group->handle), group->members[root], FI_UINT8, 0, &operation);
    outcome = finish(posted, &operation, comm);
    return outcome == MPI_SUCCESS && rank != root ? PMPI_Unpack(packed, bytes, &position, buffer, count, type, comm) : outcome;
}

int MPI_Allreduce(const void *input, void *output, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm)
{
    enum fi_datatype kind;
    enum fi_op operator;
    const bool is_ours = translate_type(type, &kind) && translate_operator(op, kind, &operator) && bytes_of(count, type) <= MAX_BYTES;
    const struct group *group = is_ours ? group_of(comm) : NULL;
    status operation = PENDING;

    if (!group || output == MPI_IN_PLACE)
        return PMPI_Allreduce(input, output, count, type, op, comm);
    ssize_t posted = fi_allreduce(endpoint, input == MPI_IN_PLACE ? output : input, count, NULL, output, NULL, fi_mc_addr(group->handle),
                                  kind, operator, 0, &operation);
    return finish(posted, &operation, comm);
}
