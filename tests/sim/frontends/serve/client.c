/* The calls that Microsoft's verbs shim and NCCL plug-in make, in their order.
 *
 * client RANK TRAFFIC_CLASS is one of two ranks, which meet on their standard input. Each opens every device,
 * and uses the one of its number.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>

#include "end.h"

#define DEVICES 2
#define REQUESTS 256
#define MESSAGE_BYTES 30000

struct nic {
    struct ibv_context *verbs;
    struct mrc_context *context;
    struct ibv_port_attr port;
    pthread_t listener;
};

/* Both load the library themselves, and give up if one of these is not there. */
static void look_up_symbols(void)
{
    static const char *const usual[] = {
        "ibv_get_device_list", "ibv_free_device_list", "ibv_get_device_name", "ibv_open_device",
        "ibv_close_device",    "ibv_get_async_event",  "ibv_ack_async_event", "ibv_query_device",
        "ibv_query_port",      "ibv_query_gid",        "ibv_query_pkey",      "ibv_query_qp",
        "ibv_alloc_pd",        "ibv_dealloc_pd",       "ibv_reg_mr",          "ibv_dereg_mr",
        "ibv_create_cq",       "ibv_destroy_cq",       "ibv_create_qp",       "ibv_modify_qp",
        "ibv_destroy_qp",      "ibv_fork_init",        "ibv_event_type_str",  NULL};
    void *verbs = dlopen("libibverbs.so.1", RTLD_NOW);

    for (const char *const *name = usual; *name; name++)
        CHECK(dlvsym(verbs, *name, "IBVERBS_1.1"));
    CHECK(dlvsym(verbs, "ibv_reg_mr_iova2", "IBVERBS_1.8") &&
          dlvsym(verbs, "ibv_reg_dmabuf_mr", "IBVERBS_1.12"));
    CHECK(dlvsym(verbs, "ibv_query_ece", "IBVERBS_1.10") && dlvsym(verbs, "ibv_set_ece", "IBVERBS_1.10"));
    CHECK(!dlclose(verbs));
}

static void *listen_for_events(void *verbs)
{
    struct ibv_async_event event;

    while (!ibv_get_async_event(verbs, &event)) {
        puts(ibv_event_type_str(event.event_type));
        fflush(stdout);
        ibv_ack_async_event(&event);
    }
    CHECK(errno == ENODEV);
    return NULL;
}

static struct ibv_qp *shim_create_qp_ex(struct ibv_context *verbs, struct ibv_qp_init_attr_ex *init)
{
    (void)verbs, (void)init;
    errno = EDOM;
    return NULL;
}

static void open_nic(struct nic *nic, struct ibv_device *device)
{
    struct ibv_device_attr attr;
    struct mrc_device_attr mrc;
    int supported;

    CHECK((nic->verbs = ibv_open_device(device)) && !ibv_query_device(nic->verbs, &attr) &&
          attr.phys_port_cnt == 1);
    CHECK(!ibv_query_port(nic->verbs, 1, &nic->port) && nic->port.state == IBV_PORT_ACTIVE);
    CHECK(!mrc_query_device(nic->verbs, &mrc, &supported) && supported);
    CHECK(nic->context = mrc_create_context(nic->verbs, &(struct mrc_context_attr){0}));

    struct verbs_context *extended = verbs_get_ctx_op(nic->verbs, create_qp_ex);

    CHECK(extended);
    FAILS(ibv_create_qp_ex(nic->verbs, &(struct ibv_qp_init_attr_ex){0}), NULL, EOPNOTSUPP);
    extended->create_qp_ex = shim_create_qp_ex;
    FAILS(ibv_create_qp_ex(nic->verbs, &(struct ibv_qp_init_attr_ex){0}), NULL, EDOM);
    CHECK(!pthread_create(&nic->listener, NULL, listen_for_events, nic->verbs));
}

/* The plug-in asks this of every device, even of one that another rank is using. */
static void ask_for_dma_buf(struct nic *nic)
{
    struct ibv_pd *pd = ibv_alloc_pd(nic->verbs);

    CHECK(pd);
    FAILS(ibv_reg_dmabuf_mr(pd, 0, 0, 0, -1, 0), NULL, EOPNOTSUPP);
    CHECK(!ibv_dealloc_pd(pd));
}

static void connect_as_plug_in(struct end *end, const struct nic *nic, struct mrc_qp_hint *hint)
{
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE};
    struct mrc_qp_attr mrc = {.qp_hint = hint, .timeout = 20};
    struct mrc_qp_init_attr init;

    CHECK(!mrc_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                         &mrc, MRC_QP_HINT));
    CHECK(write(0, &end->own, sizeof end->own) == sizeof end->own &&
          read(0, &end->peer, sizeof end->peer) == sizeof end->peer);
    attr = (struct ibv_qp_attr){.qp_state = IBV_QPS_RTR,
                                .path_mtu = nic->port.active_mtu,
                                .dest_qp_num = end->peer.qpn,
                                .min_rnr_timer = 12};
    attr.ah_attr =
        (struct ibv_ah_attr){{end->peer.gid, 0, 0, 255, end->traffic_class}, .is_global = 1, .port_num = 1};
    CHECK(!mrc_modify_qp(end->qp, &attr,
                         IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MIN_RNR_TIMER,
                         &mrc, 0));
    attr = (struct ibv_qp_attr){.qp_state = IBV_QPS_RTS, .timeout = 20, .retry_cnt = 7, .rnr_retry = 7};
    CHECK(!mrc_modify_qp(end->qp, &attr,
                         IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY,
                         &mrc, MRC_QP_TIMEOUT));
    CHECK(!mrc_query_qp(end->qp, &attr, IBV_QP_CAP, &mrc, 0, &init) && init.cap.max_send_wr >= 2 * REQUESTS);
}

static void meet(void)
{
    char byte = 0;

    CHECK(write(0, &byte, 1) == 1 && read(0, &byte, 1) == 1);
}

/* The receiver writes that it is ready into the sender's memory, and the sender spins on that. */
static void exchange(struct end *end, int rank, struct ibv_cq *verbs_cq)
{
    struct ibv_wc done;

    if (rank) {
        end->buffer[MESSAGE_BYTES] = 1;
        CHECK(!post_receive(end, 0) && !post(end, IBV_WR_RDMA_WRITE, MESSAGE_BYTES, 1, 0, 0));
    } else {
        while (!__atomic_load_n(&end->buffer[MESSAGE_BYTES], __ATOMIC_ACQUIRE))
            usleep(200);
        memset(end->buffer, 0x5A, MESSAGE_BYTES);
        CHECK(!post(end, IBV_WR_RDMA_WRITE_WITH_IMM, 0, MESSAGE_BYTES, MESSAGE_BYTES, IBV_SEND_SIGNALED));
    }
    while (!mrc_poll_cq(end->cq, 1, &done))
        CHECK(ibv_poll_cq(verbs_cq, 1, &done) == 0);
    CHECK(!done.status && end->buffer[0] == 0x5A && end->buffer[MESSAGE_BYTES - 1] == 0x5A);
    CHECK(!rank || (done.opcode == IBV_WC_RECV_RDMA_WITH_IMM && be32toh(done.imm_data) == MESSAGE_BYTES));
}

int main(int argc, char **argv)
{
    static uint8_t buffer[MESSAGE_BYTES + 1];
    struct nic nics[DEVICES];
    int count, rank = atoi(argv[1]);

    CHECK(argc == 3);
    look_up_symbols();
    CHECK(!ibv_fork_init());

    struct ibv_device **devices = ibv_get_device_list(&count);

    CHECK(count == DEVICES);
    for (int i = 0; i < DEVICES; i++)
        open_nic(&nics[i], devices[i]);
    ibv_free_device_list(devices);

    struct nic *own = &nics[rank];
    struct end end = {
        .pd = ibv_alloc_pd(own->verbs), .buffer = buffer, .traffic_class = (uint8_t)atoi(argv[2])};
    struct ibv_cq *verbs_cq = ibv_create_cq(own->verbs, 2 * REQUESTS, NULL, NULL, 0);
    struct mrc_qp_hint *hint =
        mrc_create_qp_hint(own->context, &(struct mrc_qp_hint_init_attr){{1, 1, 0, {0}}});
    unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                      IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_RELAXED_ORDERING;

    CHECK(end.pd && verbs_cq && hint && (end.cq = mrc_create_cq(own->context, 2 * REQUESTS, NULL, NULL, 0)));
    CHECK(end.region = ibv_reg_mr_iova2(end.pd, buffer, sizeof buffer, (uintptr_t)buffer, access));

    struct mrc_qp_init_attr init = {
        .send_cq = end.cq, .recv_cq = end.cq, .pd = end.pd, .cap = {2 * REQUESTS, rank * REQUESTS, 1, 1, 0}};

    CHECK((end.qp = mrc_create_qp(own->context, &init)) && !mrc_get_qpn(end.qp, &end.own.qpn));
    CHECK(!ibv_query_gid(own->verbs, 1, 0, &end.own.gid));
    end.own.address = (uintptr_t)buffer;
    end.own.key = end.region->rkey;
    connect_as_plug_in(&end, own, hint);
    meet();
    for (int i = 0; i < DEVICES; i++)
        ask_for_dma_buf(&nics[i]);
    exchange(&end, rank, verbs_cq);
    meet();

    CHECK(!mrc_destroy_qp(end.qp) && !mrc_destroy_qp_hint(hint) && !mrc_destroy_cq(end.cq) &&
          !ibv_destroy_cq(verbs_cq));
    CHECK(!ibv_dereg_mr(end.region) && !ibv_dealloc_pd(end.pd));
    /* A listener is still waiting when its device closes, or else it has been cancelled. */
    CHECK(!pthread_cancel(nics[1 - rank].listener) && !pthread_join(nics[1 - rank].listener, NULL));
    for (int i = 0; i < DEVICES; i++)
        CHECK(!mrc_destroy_context(nics[i].context) && !ibv_close_device(nics[i].verbs));
    CHECK(!pthread_join(own->listener, NULL));
}
