/*
 * A job that tries the libfabric provider. Usage: ranks SCENARIO NUMBER SOCKET...
 *
 * It forks a rank for each socket. The ranks meet through shared memory. It exits with 0 only if every check
 * of every rank has held. Under root, the ranks give up their privileges before they attach.
 */

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/fi_trigger.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "rank %d, line %d: %s\n", rank, __LINE__, #condition), exit(1)))
#define POST(call)                                             \
    do {                                                       \
        ssize_t posted;                                        \
        while ((posted = (call)) == -FI_EAGAIN)                \
            fi_cq_read(queue, NULL, 0);                        \
        CHECK(posted == 0);                                    \
    } while (0)

enum { MAX_RANKS = 40, NOBODY = 65534, KEY = 7, BYTES = 3 << 20, PATIENCE_MS = 100000 };

static struct {
    atomic_int arrived, has_line;
    char names[MAX_RANKS][64];
    pid_t processes[MAX_RANKS];
} *shared;
static int rank, ranks, number;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *vector;
static struct fid_cq *queue;
static struct fid_eq *events;
static struct fid_ep *endpoint;
static unsigned char memory[BYTES];

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* A barrier that does not call the provider. */
static void meet(void)
{
    static int meetings;
    meetings++;
    for (shared->arrived++; shared->arrived < meetings * ranks;)
        usleep(200);
}

static void attach(void)
{
    struct fi_info *hints = fi_allocinfo(), *info;
    hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_COLLECTIVE | FI_DIRECTED_RECV | FI_RMA_EVENT | FI_TRIGGER;
    hints->fabric_attr->prov_name = strdup("osmosis");
    CHECK(!fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info));
    CHECK(getuid() != 0 || !setuid(NOBODY));
    prctl(PR_SET_DUMPABLE, 1);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    CHECK(!fi_fabric(info->fabric_attr, &fabric, NULL) && !fi_domain(fabric, info, &domain, NULL));
    CHECK(!fi_av_open(domain, &(struct fi_av_attr){0}, &vector, NULL) && !fi_eq_open(fabric, &(struct fi_eq_attr){0}, &events, NULL));
    CHECK(!fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC}, &queue, NULL));
    CHECK(!fi_endpoint(domain, info, &endpoint, NULL) && !fi_ep_bind(endpoint, &vector->fid, 0) && !fi_ep_bind(endpoint, &events->fid, 0));
    CHECK(!fi_ep_bind(endpoint, &queue->fid, FI_TRANSMIT | FI_RECV) && !fi_enable(endpoint));
    size_t name_bytes = sizeof shared->names[0];
    CHECK(!fi_getname(&endpoint->fid, shared->names[rank], &name_bytes));
    shared->processes[rank] = getpid();
    meet();
    for (int peer = 0; peer < ranks; peer++)
        CHECK(fi_av_insert(vector, shared->names[peer], 1, NULL, 0, NULL) == 1);
}

/* The next completion, whose `err` is 0 for a success. */
static struct fi_cq_err_entry next(void)
{
    struct fi_cq_err_entry entry = {0};
    ssize_t count = fi_cq_sread(queue, &entry, 1, NULL, PATIENCE_MS);
    CHECK(count == 1 || (count == -FI_EAVAIL && fi_cq_readerr(queue, &entry, 0) == 1));
    return entry;
}

static void fill(unsigned char *bytes, size_t len, int seed)
{
    for (size_t at = 0; at < len; at++)
        bytes[at] = (at + seed) % 251;
}

static int is_filled(const unsigned char *bytes, size_t len, int seed)
{
    size_t at = 0;
    while (at < len && bytes[at] == (at + seed) % 251)
        at++;
    return at == len;
}

static struct fid_cntr *expose(void)
{
    struct fid_mr *region;
    struct fid_cntr *counter;
    CHECK(!fi_cntr_open(domain, &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC}, &counter, NULL));
    CHECK(!fi_mr_reg(domain, memory, BYTES, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &region, NULL));
    CHECK(!fi_mr_bind(region, &counter->fid, FI_REMOTE_WRITE));
    meet();
    return counter;
}

/* Each rank sends to the next, at many lengths. Then it tries the rarer kinds of receive. */
static void messages(void)
{
    static unsigned char sent[BYTES];
    const int to = (rank + 1) % ranks, from = (rank + ranks - 1) % ranks;
    for (size_t len = 0; len < BYTES; len = 3 * len + 1) {
        fill(sent, len, rank);
        POST(fi_tsenddata(endpoint, sent, len, NULL, 99, to, len, NULL));
        POST(fi_trecv(endpoint, memory, BYTES, NULL, from, len, 0, memory));
        for (int done = 0; done < 2; done++) {
            struct fi_cq_err_entry entry = next();
            CHECK(!entry.err && (!entry.op_context || (entry.len == len && entry.tag == len && entry.data == 99)));
        }
        CHECK(is_filled(memory, len, from));
    }
    struct fi_context claim;
    struct fi_msg_tagged look = {.msg_iov = &(struct iovec){memory, 2}, .iov_count = 1, .addr = FI_ADDR_UNSPEC, .tag = 5, .context = &claim};
    CHECK(!fi_trecvmsg(endpoint, &look, FI_PEEK) && next().err == FI_ENOMSG);
    CHECK(!fi_recv(endpoint, memory, 9, NULL, FI_ADDR_UNSPEC, memory) && !fi_cancel(&endpoint->fid, memory) && next().err == FI_ECANCELED);
    meet();
    POST(fi_tinject(endpoint, "claimed", 7, to, 5));
    POST(fi_inject(endpoint, "plain", 6, to));
    CHECK(!fi_recv(endpoint, memory, 9, NULL, from, NULL) && next().len == 6 && !strcmp((char *)memory, "plain"));
    CHECK(!fi_trecvmsg(endpoint, &look, FI_PEEK | FI_CLAIM) && next().len == 7 && !fi_trecvmsg(endpoint, &look, FI_CLAIM));
    struct fi_cq_err_entry cut = next();
    CHECK(cut.err == FI_ETRUNC && cut.len == 2 && cut.olen == 5 && !memcmp(memory, "clain", 5));
}

/* Rank 0 puts into rank 1, whose counter triggers a put into rank 2. Rank 1 makes no call meanwhile. */
static void remote_memory(void)
{
    static unsigned char copy[BYTES];
    struct fid_cntr *counter = expose();
    if (rank == 1) {
        static struct fi_triggered_context trigger = {.event_type = FI_TRIGGER_THRESHOLD};
        trigger.trigger.threshold = (struct fi_trigger_threshold){counter, 1};
        struct fi_msg_rma put = {.msg_iov = &(struct iovec){memory, BYTES}, .iov_count = 1, .addr = 2,
                                 .rma_iov = &(struct fi_rma_iov){0, BYTES, KEY}, .rma_iov_count = 1, .context = &trigger};
        CHECK(!fi_writemsg(endpoint, &put, FI_TRIGGER));
    }
    meet();
    if (rank == 0) {
        fill(copy, BYTES, 3);
        CHECK(!fi_write(endpoint, copy, BYTES, NULL, 1, 0, KEY, NULL) && !next().err);
        CHECK(!fi_read(endpoint, copy, BYTES - 1, NULL, 1, 1, KEY, NULL) && !next().err && is_filled(copy, BYTES - 1, 4));
        CHECK(!fi_write(endpoint, copy, 8, NULL, 1, 0, KEY + 1, NULL) && next().err == FI_EKEYREJECTED);
        CHECK(!fi_read(endpoint, copy, BYTES, NULL, 1, 1, KEY, NULL) && next().err == FI_EACCES);
    } else if (rank == 2) {
        CHECK(!fi_cntr_wait(counter, 1, PATIENCE_MS) && is_filled(memory, BYTES, 3));
    }
    meet();
    CHECK(rank != 1 || !next().err);
    uint64_t one = 1, before, expected = 100 * ranks;
    for (int nth = 0; nth < 100; nth++)
        CHECK(!fi_fetch_atomic(endpoint, &one, 1, NULL, &before, NULL, 0, 8, KEY, FI_UINT64, FI_SUM, NULL) && !next().err && before < expected);
    meet();
    if (rank == 2) {
        CHECK(!fi_compare_atomic(endpoint, &one, 1, NULL, &expected, NULL, &before, NULL, 0, 8, KEY, FI_UINT64, FI_CSWAP, NULL));
        CHECK(!next().err && before == expected);
    }
    meet();
    CHECK(rank != 0 || !memcmp(memory + 8, &one, sizeof one));
}

/* Rank 1 is in another job. */
static void stranger(void)
{
    struct fid_cntr *counter = expose();
    CHECK(rank != 1 || (!fi_write(endpoint, "x", 1, NULL, 0, 0, KEY, NULL) && next().err == FI_EACCES));
    CHECK(rank != 1 || (!fi_send(endpoint, "x", 1, NULL, 0, NULL) && next().err == FI_EACCES));
    meet();
    CHECK(memory[0] == 0 && fi_cntr_read(counter) == 0);
}

/* Rank 1 is stopped for NUMBER seconds, while rank 0 sends to it and goes on talking with rank 2. */
static void stopped(void)
{
    enum { COUNT = 500, LEN = 5000 };
    if (rank == 0) {
        CHECK(!kill(shared->processes[1], SIGSTOP));
        int done = 0;
        for (int nth = 0; nth < COUNT; nth++) {
            fill(memory + nth * LEN, LEN, nth);
            POST(fi_send(endpoint, memory + nth * LEN, LEN, NULL, 1, NULL));
        }
        for (const double end = seconds() + number; seconds() < end; usleep(10000)) {
            char answer;
            CHECK(!fi_inject(endpoint, "?", 1, 2) && !fi_recv(endpoint, &answer, 1, NULL, 2, &answer));
            for (struct fi_cq_err_entry entry; !(entry = next()).op_context; done++)
                CHECK(!entry.err);
        }
        CHECK(done < COUNT && !fi_inject(endpoint, ".", 1, 2) && !kill(shared->processes[1], SIGCONT));
        for (; done < COUNT; done++)
            CHECK(!next().err);
    }
    for (int nth = 0; rank == 1 && nth < COUNT; nth++)
        CHECK(!fi_recv(endpoint, memory, LEN, NULL, 0, NULL) && next().len == LEN && is_filled(memory, LEN, nth));
    while (rank == 2 && memory[0] != '.')
        CHECK(!fi_recv(endpoint, memory, 1, NULL, 0, NULL) && !next().err && !fi_inject(endpoint, "!", 1, 0));
}

/* The others wait for rank 1 in a receive and in a long send, and print how long after its end they were told. */
static void outlive(void (*end)(void))
{
    CHECK(rank == 1 || (!fi_recv(endpoint, NULL, 0, NULL, 1, NULL) && !fi_send(endpoint, memory, BYTES, NULL, 1, NULL)));
    usleep(50000);
    meet();
    const double start = seconds();
    if (rank == 1)
        end();
    CHECK(next().err == FI_EHOSTUNREACH);
    CHECK(next().err == FI_EHOSTUNREACH);
    printf("%.3f\n", seconds() - start);
    exit(0);
}

static void die(void)
{
    raise(SIGKILL);
}

/* Fills the rings, and their counters, with noise. */
static void scribble(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512];
    unsigned long start, end;
    CHECK(maps);
    do
        CHECK(fgets(line, sizeof line, maps));
    while (!strstr(line, "osmosis-endpoint"));
    fclose(maps);
    CHECK(sscanf(line, "%lx-%lx", &start, &end) == 2);
    srandom(number);
    for (unsigned char *byte = (void *)start; byte < (unsigned char *)end; byte++)
        *byte = random();
    CHECK(!fi_recv(endpoint, NULL, 0, NULL, 0, NULL) && next().err);
    /* Its socket stays open until the switch has had a look. */
    sleep(1);
    exit(0);
}

/* At least NUMBER rounds of each collective. With 0, they go on until the parent has read a line. */
static void collectives(void)
{
    enum { COUNT = 300 };
    struct fid_av_set *set;
    struct fid_mc *group;
    uint32_t event;
    CHECK(!fi_av_set(vector, &(struct fi_av_set_attr){.end_addr = ranks - 1, .stride = 1}, &set, NULL));
    CHECK(!fi_join_collective(endpoint, FI_ADDR_NOTAVAIL, set, 0, &group, NULL));
    CHECK(fi_eq_sread(events, &event, memory, BYTES, PATIENCE_MS, 0) > 0 && event == FI_JOIN_COMPLETE);
    const fi_addr_t all = fi_mc_addr(group);
    double terms[COUNT], sums[COUNT], first[COUNT];
    for (int at = 0; at < COUNT; at++)
        terms[at] = 1.0 / (rank + at + 3);
    for (int32_t round = 0, is_last = 0; !is_last; round++) {
        int64_t own = round + rank, sum;
        int32_t wants_end = number ? round >= number : shared->has_line;
        CHECK(!fi_barrier(endpoint, all, NULL) && !fi_allreduce(endpoint, &own, 1, NULL, &sum, NULL, all, FI_INT64, FI_SUM, 0, NULL));
        CHECK(!fi_allreduce(endpoint, terms, COUNT, NULL, sums, NULL, all, FI_DOUBLE, FI_SUM, 0, NULL));
        fill(memory, 2000, rank + round);
        CHECK(!fi_broadcast(endpoint, memory, 2000, NULL, all, round % ranks, FI_UINT8, 0, NULL));
        CHECK(!fi_allreduce(endpoint, &wants_end, 1, NULL, &is_last, NULL, all, FI_INT32, FI_BOR, 0, NULL));
        for (int done = 0; done < 5; done++)
            CHECK(!next().err);
        if (round == 0)
            memcpy(first, sums, sizeof sums);
        CHECK(sum == (int64_t)ranks * round + ranks * (ranks - 1) / 2 && is_filled(memory, 2000, round % ranks + round));
        CHECK(!memcmp(first, sums, sizeof sums) && sums[0] > 1.0 / 3);
    }
    CHECK(!fi_close(&group->fid) && !fi_close(&set->fid));
}

static void run_rank(const char *scenario, const char *socket)
{
    setenv("FI_OSMOSIS_SOCKET", socket, 1);
    if (rank == 1 && !strcmp(scenario, "stranger"))
        setenv("FI_OSMOSIS_JOB", "another", 1);
    attach();
    if (!strcmp(scenario, "messages"))
        messages();
    else if (!strcmp(scenario, "memory"))
        remote_memory();
    else if (!strcmp(scenario, "stranger"))
        stranger();
    else if (!strcmp(scenario, "stopped"))
        stopped();
    else if (!strcmp(scenario, "killed"))
        outlive(die);
    else if (!strcmp(scenario, "garbage"))
        outlive(scribble);
    else
        collectives();
    CHECK(!fi_close(&endpoint->fid) && !fi_close(&queue->fid));
    exit(0);
}

int main(int argc, char **argv)
{
    ranks = argc - 3;
    CHECK(ranks >= 1 && ranks <= MAX_RANKS);
    number = atoi(argv[2]);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (rank = 0; rank < ranks; rank++) {
        if (fork() == 0)
            run_rank(argv[1], argv[3 + rank]);
    }
    shared->has_line = !strcmp(argv[1], "collectives") && number == 0 && getchar();
    int status;
    for (pid_t ended; (ended = wait(&status)) > 0;)
        CHECK(status == 0 || (!strcmp(argv[1], "killed") && ended == shared->processes[1] && WIFSIGNALED(status)));
    return 0;
}
