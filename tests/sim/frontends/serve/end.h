/* One end of a connection, for the test programs. */
#include <errno.h>
#include <mrc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition)                                                                                     \
    ((condition)                                                                                             \
         ? (void)0                                                                                           \
         : (fprintf(stderr, "%s:%d: %s (%s)\n", __FILE__, __LINE__, #condition, strerror(errno)), _exit(1)))

#define FAILS(call, result, error) (errno = 0, CHECK((call) == (result) && errno == (error)))

/* Unregistered bytes on each side of the buffer, which also make its address odd. */
#define GUARD_BYTES 77
#define GUARD 0xEE

struct card {
    union ibv_gid gid;
    uint64_t address;
    uint32_t qpn, psn, key;
};

struct end {
    struct ibv_context *verbs;
    struct ibv_pd *pd;
    struct ibv_mr *region;
    struct mrc_context *context;
    struct mrc_comp_channel *channel;
    struct mrc_cq *cq;
    struct mrc_qp *qp;
    uint8_t *buffer;
    size_t size;
    struct card own, peer;
    struct mrc_qp_attr profiles;
    uint8_t traffic_class;
};

static inline struct ibv_context *open_named(const char *name)
{
    struct ibv_device **devices = ibv_get_device_list(NULL), **device = devices;

    while (*device && strcmp(ibv_get_device_name(*device), name))
        device++;
    CHECK(*device);

    struct ibv_context *verbs = ibv_open_device(*device);

    CHECK(verbs);
    ibv_free_device_list(devices);
    return verbs;
}

static inline int move(struct mrc_qp *qp, enum ibv_qp_state state)
{
    return mrc_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE, NULL, 0);
}

/* Its QP is left in INIT. */
static inline void open_end(struct end *end, const char *name, size_t size)
{
    uint8_t *block = malloc(size + 2 * GUARD_BYTES);

    memset(block, GUARD, size + 2 * GUARD_BYTES);
    *end =
        (struct end){.verbs = open_named(name), .buffer = memset(block + GUARD_BYTES, 0, size), .size = size};
    CHECK(end->pd = ibv_alloc_pd(end->verbs));
    CHECK(end->region =
              ibv_reg_mr(end->pd, end->buffer, size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
    CHECK(end->context = mrc_create_context(end->verbs, NULL));
    CHECK(!mrc_create_comp_channel(end->context, &end->channel));
    CHECK(end->cq = mrc_create_cq(end->context, 256, end, end->channel, 0));

    struct mrc_qp_init_attr init = {.send_cq = end->cq, .recv_cq = end->cq, .pd = end->pd};

    init.cap.max_send_wr = init.cap.max_recv_wr = 127;
    CHECK(end->qp = mrc_create_qp(end->context, &init));
    CHECK(!move(end->qp, IBV_QPS_INIT));
    end->own = (struct card){.address = (uintptr_t)end->buffer, .psn = 0xFFFFF0, .key = end->region->rkey};
    CHECK(!mrc_get_qpn(end->qp, &end->own.qpn));
    CHECK(!ibv_query_gid(end->verbs, 1, 0, &end->own.gid));
}

static inline int ready_to_receive(struct end *end)
{
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_RTR, .dest_qp_num = end->peer.qpn, .rq_psn = end->peer.psn};

    attr.ah_attr.grh.dgid = end->peer.gid;
    attr.ah_attr.grh.traffic_class = end->traffic_class;
    return mrc_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
                         &end->profiles, MRC_QP_EV_PROFILE_ID);
}

static inline int ready_to_send(struct end *end)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTS, .sq_psn = end->own.psn};

    return mrc_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN, &end->profiles, MRC_QP_CC_PROFILE_ID);
}

static inline void connect_end(struct end *end)
{
    CHECK(!ready_to_receive(end) && !ready_to_send(end));
}

static inline void close_end(struct end *end)
{
    CHECK(!mrc_destroy_qp(end->qp) && !mrc_destroy_cq(end->cq) && !mrc_destroy_comp_channel(end->channel));
    CHECK(!mrc_destroy_context(end->context));
    CHECK(!ibv_dereg_mr(end->region) && !ibv_dealloc_pd(end->pd) && !ibv_close_device(end->verbs));
    for (int i = 0; i < GUARD_BYTES; i++)
        CHECK(end->buffer[-1 - i] == GUARD && end->buffer[end->size + i] == GUARD);
    free(end->buffer - GUARD_BYTES);
}

/* To the same offset of the peer's buffer. The wr_id is the immediate too. */
static inline int post(struct end *end, enum ibv_wr_opcode opcode, size_t offset, uint32_t length,
                       uint32_t wr_id, unsigned flags)
{
    struct ibv_sge source = {end->own.address + offset, length, end->own.key};
    struct ibv_send_wr *refused = NULL, request = {
                                            .wr_id = wr_id,
                                            .sg_list = &source,
                                            .num_sge = 1,
                                            .opcode = opcode,
                                            .send_flags = flags,
                                            .imm_data = htobe32(wr_id),
                                            .wr.rdma = {end->peer.address + offset, end->peer.key},
                                        };
    int error = mrc_post_send(end->qp, &request, &refused);

    CHECK(refused == (error ? &request : NULL));
    return error;
}

static inline int post_receive(struct end *end, uint64_t wr_id)
{
    struct ibv_recv_wr *refused;

    return mrc_post_recv(end->qp, &(struct ibv_recv_wr){.wr_id = wr_id}, &refused);
}

/* It sleeps on the channel, and so hangs if an interrupt is lost. */
static inline struct ibv_wc next_completion(struct end *end)
{
    struct ibv_wc completion;
    struct mrc_cq *cq;
    void *cq_context;
    int count;

    while (!(count = mrc_poll_cq(end->cq, 1, &completion))) {
        CHECK(!mrc_req_notify_cq(end->cq, 0) && !mrc_get_cq_event(end->channel, &cq, &cq_context));
        CHECK(cq == end->cq && cq_context == end);
        mrc_ack_cq_events(cq, 1);
    }
    CHECK(count == 1 && completion.qp_num == end->own.qpn);
    return completion;
}
