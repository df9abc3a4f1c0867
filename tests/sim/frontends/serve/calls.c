/* What each call of the two libraries refuses, and what it leaves behind. It uses host0 and host1. */
#include <fcntl.h>
#include <sys/mman.h>

#include "end.h"

#define SIZE 200000

#if MRC_API_VER_USED != MRC_API_VER(1, 0, 1) || MRC_VENDOR_API_VER_USED != 0x01000000
#error A program must be able to ask the preprocessor for the versions.
#endif

static struct end a, b;

static enum ibv_qp_state state(const struct end *end)
{
    struct ibv_qp_attr attr;

    CHECK(!mrc_query_qp(end->qp, &attr, IBV_QP_STATE, NULL, 0, NULL));
    return attr.qp_state;
}

static void reset(struct end *end)
{
    struct ibv_wc completion;

    CHECK(!move(end->qp, IBV_QPS_RESET) && state(end) == IBV_QPS_RESET);
    CHECK(mrc_poll_cq(end->cq, 1, &completion) == 0);
    CHECK(!move(end->qp, IBV_QPS_INIT));
}

/* Each connection starts far from the last one's PSNs, as a program's must. */
static void reset_both(void)
{
    reset(&a);
    reset(&b);
    a.own.psn = b.own.psn = (a.own.psn + 0x123456) & 0xFFFFFF;
    a.peer = b.own;
    b.peer = a.own;
}

static void reconnect(void)
{
    reset_both();
    connect_end(&a);
    connect_end(&b);
}

static enum ibv_wc_status write_bytes(size_t offset, uint32_t length)
{
    CHECK(!post(&a, IBV_WR_RDMA_WRITE, offset, length, 7, IBV_SEND_SIGNALED));

    struct ibv_wc done = next_completion(&a);

    CHECK(done.wr_id == 7);
    return done.status;
}

static void expect_event(struct end *end, enum ibv_event_type type)
{
    struct mrc_async_event event;

    CHECK(!mrc_get_async_event(end->context, &event));
    CHECK(event.event_type == type && event.element.qp == end->qp && state(end) == IBV_QPS_ERR);
    mrc_ack_async_event(&event);
}

static void devices(void)
{
    struct ibv_port_attr port;
    struct ibv_device_attr_ex device;
    struct ibv_gid_entry entry;
    struct mrc_device_attr mrc;
    int supported;

    CHECK(!ibv_query_port(a.verbs, 1, &port) && port.state == IBV_PORT_ACTIVE &&
          port.active_mtu == IBV_MTU_4096);
    FAILS(ibv_query_port(a.verbs, 2, &port), EINVAL, EINVAL);
    CHECK(!ibv_query_device_ex(a.verbs, NULL, &device) && device.orig_attr.max_qp == 64);
    CHECK(!ibv_query_gid_ex(b.verbs, 1, 3, &entry, 0) && entry.gid.raw[15] == 2);
    CHECK(!mrc_query_device(a.verbs, &mrc, &supported) && supported && mrc.mpr_attr.max_mpr == 8);
    CHECK(!mrc_query_device(&(struct ibv_context){0}, &mrc, &supported) && !supported);
    FAILS(mrc_create_context(a.verbs, &(struct mrc_context_attr){MRC_API_VER(2, 0, 0), 0}), NULL, EOPNOTSUPP);
    FAILS(ibv_create_comp_channel(a.verbs), NULL, EOPNOTSUPP);
    CHECK(open_named("host0") == a.verbs && !ibv_close_device(a.verbs));

    FAILS(mrc_destroy_cq(a.cq), EBUSY, EBUSY);
    FAILS(mrc_destroy_comp_channel(a.channel), EBUSY, EBUSY);
    FAILS(mrc_destroy_context(a.context), -1, EBUSY);
    FAILS(ibv_dealloc_pd(a.pd), EBUSY, EBUSY);
}

static void regions(void)
{
    static const char constant[] = "read only";

    FAILS(ibv_reg_mr(a.pd, (void *)constant, 4, IBV_ACCESS_LOCAL_WRITE), NULL, EFAULT);
    FAILS(ibv_reg_mr(a.pd, (void *)64, 4, 0), NULL, EFAULT);
    FAILS(ibv_reg_mr(a.pd, a.buffer, 4, IBV_ACCESS_REMOTE_WRITE), NULL, EINVAL);
    FAILS(ibv_reg_mr(a.pd, a.buffer, 4, IBV_ACCESS_ON_DEMAND), NULL, EOPNOTSUPP);

    /* A region with addresses of its own takes a write, until it is gone. */
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct ibv_mr *region =
        ibv_reg_mr_iova(b.pd, page, 4096, 1000, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);

    reconnect();
    a.peer.address = 1000;
    a.peer.key = region->rkey;
    memcpy(a.buffer, "abcdef", 6);
    CHECK(write_bytes(0, 3) == IBV_WC_SUCCESS && !ibv_dereg_mr(region));
    CHECK(write_bytes(3, 3) == IBV_WC_REM_ACCESS_ERR && !strcmp(page, "abc"));
    expect_event(&a, IBV_EVENT_QP_FATAL);
    expect_event(&b, IBV_EVENT_QP_ACCESS_ERR);

    /* Memory that is unmapped while it is registered. */
    reconnect();
    region = ibv_reg_mr(a.pd, page, 4096, 0);
    munmap(page, 4096);

    struct card own = a.own;

    a.own.address = (uintptr_t)page;
    a.own.key = region->lkey;
    CHECK(write_bytes(0, 8) == IBV_WC_LOC_ACCESS_ERR && !ibv_dereg_mr(region));
    a.own = own;
    expect_event(&a, IBV_EVENT_QP_FATAL);

    reconnect();
    CHECK(write_bytes(SIZE - 1, 2) == IBV_WC_LOC_PROT_ERR);
    expect_event(&a, IBV_EVENT_QP_FATAL);

    reset_both();
    CHECK(!mrc_modify_qp(b.qp, &(struct ibv_qp_attr){0}, IBV_QP_ACCESS_FLAGS, NULL, 0));
    connect_end(&a);
    CHECK(!ready_to_receive(&b));
    CHECK(write_bytes(0, 1) == IBV_WC_REM_ACCESS_ERR && !b.buffer[0]);
    expect_event(&a, IBV_EVENT_QP_FATAL);
    expect_event(&b, IBV_EVENT_QP_ACCESS_ERR);
    CHECK(!post(&b, IBV_WR_RDMA_WRITE, 0, 1, 0, 0) && next_completion(&b).status == IBV_WC_WR_FLUSH_ERR);
}

static void attributes(void)
{
    struct mrc_qp_init_attr init = {.send_cq = a.cq, .recv_cq = a.cq, .pd = a.pd, .cap.max_send_sge = 2};
    struct mrc_qp_hint *hint = mrc_create_qp_hint(a.context, &(struct mrc_qp_hint_init_attr){0});
    struct mrc_qp_hint_attr hinted = {.num_qps_per_peer = 9, .num_send_peers = 3};
    struct mrc_qp_attr got, wanted = {.timeout = 9, .qp_hint = hint};

    FAILS(mrc_create_qp(a.context, &init), NULL, EINVAL);
    init.send_ops_flags = IBV_QP_EX_WITH_RDMA_READ;
    FAILS(mrc_create_qp(a.context, &init), NULL, EOPNOTSUPP);

    reset_both();
    FAILS(move(a.qp, IBV_QPS_RTS), EINVAL, EINVAL);
    FAILS(move(a.qp, IBV_QPS_RTR), EINVAL, EINVAL);
    FAILS(post(&a, IBV_WR_RDMA_WRITE, 0, 1, 0, 0), EINVAL, EINVAL);
    FAILS(mrc_modify_qp(a.qp, &(struct ibv_qp_attr){0}, IBV_QP_ALT_PATH, NULL, 0), EOPNOTSUPP, EOPNOTSUPP);
    a.peer.gid.raw[15] = 99;
    FAILS(ready_to_receive(&a), EHOSTUNREACH, EHOSTUNREACH);
    CHECK(state(&a) == IBV_QPS_INIT);

    FAILS(mrc_modify_qp(a.qp, NULL, 0, &wanted, MRC_QP_TIMEOUT | MRC_QP_MPR), EINVAL, EINVAL);
    CHECK(!mrc_query_qp(a.qp, NULL, 0, &got, MRC_QP_TIMEOUT, NULL) && got.timeout == 5 &&
          got.retry.exp_cnt == 1);
    CHECK(!mrc_modify_qp(a.qp, NULL, 0, &wanted, MRC_QP_TIMEOUT | MRC_QP_HINT));
    CHECK(!mrc_query_qp(a.qp, NULL, 0, &got, MRC_QP_TIMEOUT, NULL) && got.timeout == 9 &&
          got.qp_hint == hint);
    CHECK(!mrc_modify_qp_hint(hint, &hinted, MRC_QP_HINT_NUM_SEND_PEERS));
    CHECK(!mrc_query_qp_hint(hint, &hinted, 0) && hinted.num_send_peers == 3 && !hinted.num_qps_per_peer);
    hinted.vendor_cfg[0] = wanted.vendor_cfg[0] = 1;
    FAILS(mrc_modify_qp_hint(hint, &hinted, MRC_QP_HINT_VENDOR_CFG), -1, EINVAL);
    FAILS(mrc_modify_qp(a.qp, NULL, 0, &wanted, MRC_QP_VENDOR_CFG), EOPNOTSUPP, EOPNOTSUPP);
    FAILS(mrc_destroy_qp_hint(hint), -1, EBUSY);
    reconnect();
    CHECK(!mrc_destroy_qp_hint(hint));
    FAILS(mrc_modify_qp(a.qp, NULL, 0, &wanted, MRC_QP_TIMEOUT), EINVAL, EINVAL);
}

static void posting(void)
{
    struct mrc_async_event event;

    FAILS(post(&a, IBV_WR_SEND, 0, 1, 0, 0), EOPNOTSUPP, EOPNOTSUPP);
    FAILS(post(&a, IBV_WR_RDMA_WRITE, 0, 1, 0, IBV_SEND_INLINE), EINVAL, EINVAL);
    FAILS(mrc_req_notify_cq(a.cq, 1), EOPNOTSUPP, EOPNOTSUPP);

    /* Full rings, and then a reset under traffic, which leaves no completion and no event. */
    for (int i = 0; i < 127; i++)
        CHECK(!post(&a, IBV_WR_RDMA_WRITE, 0, 4000, i, i % 2 * IBV_SEND_SIGNALED) && !post_receive(&a, i));
    FAILS(post(&a, IBV_WR_RDMA_WRITE, 0, 1, 0, 0), ENOMEM, ENOMEM);
    FAILS(post_receive(&a, 0), -1, ENOMEM);
    reconnect();
    CHECK(write_bytes(0, 0) == IBV_WC_SUCCESS);
    fcntl(a.verbs->async_fd, F_SETFL, O_NONBLOCK);
    FAILS(mrc_get_async_event(a.context, &event), -1, EAGAIN);
    fcntl(a.verbs->async_fd, F_SETFL, 0);

    /* A QP that was never connected flushes too. */
    reset_both();
    CHECK(!post_receive(&a, 5) && !move(a.qp, IBV_QPS_ERR));

    struct ibv_wc flushed = next_completion(&a);

    CHECK(flushed.status == IBV_WC_WR_FLUSH_ERR && flushed.wr_id == 5);
}

/* Each limit may be 0 (table 11-1). A WriteIMM is then refused: by the library, or else by the peer. */
static void no_immediates(void)
{
    struct mrc_qp_attr none = {0};

    reset_both();
    CHECK(!mrc_modify_qp(a.qp, NULL, 0, &none, MRC_QP_MAX_WIMM));
    CHECK(!mrc_modify_qp(a.qp, NULL, 0, &none, MRC_QP_MAX_WIMM_DEST));
    connect_end(&a);
    connect_end(&b);
    FAILS(post(&a, IBV_WR_RDMA_WRITE_WITH_IMM, 0, 1, 0, 0), EINVAL, EINVAL);
    CHECK(write_bytes(0, 1) == IBV_WC_SUCCESS);
    CHECK(!post_receive(&a, 0) && !post(&b, IBV_WR_RDMA_WRITE_WITH_IMM, 0, 1, 0, 0));
    CHECK(next_completion(&b).status == IBV_WC_REM_INV_REQ_ERR);
    expect_event(&a, IBV_EVENT_QP_REQ_ERR);
    expect_event(&b, IBV_EVENT_QP_FATAL);
}

/* The ring has 2,048 entries, and the flush brings more. */
static void overflow(void)
{
    struct mrc_cq *cq = mrc_create_cq(a.context, 1, NULL, NULL, 0);
    struct mrc_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .pd = a.pd, .cap.max_recv_wr = 2049};
    struct end other = {.qp = mrc_create_qp(a.context, &init)};
    struct mrc_async_event event;
    struct ibv_wc completions[64];
    int count, total = 0;

    CHECK(!move(other.qp, IBV_QPS_INIT));
    for (int i = 0; i < 2049; i++)
        CHECK(!post_receive(&other, i));
    CHECK(!move(other.qp, IBV_QPS_ERR) && !mrc_get_async_event(a.context, &event));
    CHECK(event.event_type == IBV_EVENT_CQ_ERR && event.element.cq == cq);
    mrc_ack_async_event(&event);
    while ((count = mrc_poll_cq(cq, 64, completions)) > 0)
        total += count;
    CHECK(total == 2048 && count == -1 && errno == EOVERFLOW);
    CHECK(!mrc_destroy_qp(other.qp) && !mrc_destroy_cq(cq));
}

/* The test stops the server when it reads this line. */
static void server_ends(void)
{
    struct mrc_async_event event;
    struct ibv_wc completion;

    reconnect();
    puts("waiting");
    fflush(stdout);
    CHECK(!mrc_get_async_event(a.context, &event) && event.event_type == IBV_EVENT_DEVICE_FATAL);
    FAILS(mrc_poll_cq(a.cq, 1, &completion), -1, ENODEV);
    FAILS(post(&a, IBV_WR_RDMA_WRITE, 0, 1, 0, 0), ENODEV, ENODEV);
}

int main(void)
{
    open_end(&a, "host0", SIZE);
    open_end(&b, "host1", SIZE);
    devices();
    regions();
    attributes();
    posting();
    no_immediates();
    overflow();
    server_ends();
    close_end(&a);
    close_end(&b);
}
