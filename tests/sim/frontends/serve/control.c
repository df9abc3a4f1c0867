/* What each call of mrc_ctl.h refuses, and what it does to running QPs. host0 and host1 have two planes. */
#include <mrc_ctl.h>
#include <stddef.h>

#include "end.h"

#define SIZE 100000
#define STATE MRC_CTL_EV_PROFILE_STATE

/* As in the OCP's header, on a machine of 64 bits. */
_Static_assert(sizeof(struct mrc_ctl_device_attr) == 72 && sizeof(struct mrc_ctl_ev_fmt_profile_attr) == 168,
               "");
_Static_assert(sizeof(struct mrc_ctl_ev_profile_attr) == 216 && sizeof(struct mrc_ctl_cc_profile_attr) == 152,
               "");
_Static_assert(sizeof(struct mrc_ctl_ev_event) == 56 && offsetof(struct mrc_ctl_ev_event, state) == 48, "");
_Static_assert(sizeof(struct mrc_ctl_ep_req) == 88 && sizeof(struct mrc_ctl_ep_rsp) == 12, "");

static struct end a, b;

static struct mrc_ctl_ev ev(uint32_t entropy, uint8_t port)
{
    struct mrc_ctl_ev made = {.port = port};

    memcpy(made.val, &entropy, sizeof entropy);
    return made;
}

/* The test looks at the NIC, and answers with a line. */
static void pause_at(const char *name)
{
    puts(name);
    fflush(stdout);
    CHECK(getchar() == '\n');
}

static void reset_both(void)
{
    for (struct end *end = &a; end; end = end == &a ? &b : NULL) {
        CHECK(!move(end->qp, IBV_QPS_RESET) && !move(end->qp, IBV_QPS_INIT));
        end->own.psn = (end->own.psn + 0x123456) & 0xFFFFFF;
    }
    a.peer = b.own;
    b.peer = a.own;
}

static void write_all(void)
{
    memset(a.buffer, a.buffer[0] + 1, SIZE);
    CHECK(!post(&a, IBV_WR_RDMA_WRITE, 0, SIZE, 0, IBV_SEND_SIGNALED) && !next_completion(&a).status);
    CHECK(!memcmp(a.buffer, b.buffer, SIZE));
}

static int move_format(uint64_t id, enum mrc_ctl_profile_state state)
{
    return mrc_ctl_modify_ev_fmt_profile(
        a.context, id, &(struct mrc_ctl_ev_fmt_profile_attr){.profile_state = state}, STATE);
}

static int move_evs(uint64_t id, enum mrc_ctl_profile_state state)
{
    return mrc_ctl_modify_ev_profile(a.context, id, &(struct mrc_ctl_ev_profile_attr){.profile_state = state},
                                     STATE);
}

static int move_cc(uint64_t id, enum mrc_ctl_profile_state state)
{
    return mrc_ctl_modify_cc_profile(a.context, id, &(struct mrc_ctl_cc_profile_attr){.profile_state = state},
                                     STATE);
}

static int change(enum mrc_ctl_ev_op op, struct mrc_ctl_ev old, struct mrc_ctl_ev new,
                  enum mrc_ctl_ev_state state)
{
    struct mrc_ctl_ev_profile_attr attr = {
        .ev_op = {op, &(struct mrc_ctl_ev_op_entry){old, new, state, 0}, 1}};

    return mrc_ctl_modify_ev_profile(a.context, 7, &attr, MRC_CTL_EV_PROFILE_EV_OP);
}

static int replace(struct mrc_ctl_ev old, struct mrc_ctl_ev new)
{
    return change(MRC_CTL_EV_OP_REPLACE_EV, old, new, MRC_CTL_EV_GOOD);
}

static int set_state(struct mrc_ctl_ev which, enum mrc_ctl_ev_state state)
{
    return change(MRC_CTL_EV_OP_MODIFY_EV_STATE, which, which, state);
}

static void device_and_ports(void)
{
    struct mrc_ctl_port_attr off = {MRC_CTL_PORT_ADMIN_DISABLED}, on = {MRC_CTL_PORT_ADMIN_ENABLED}, got;
    struct mrc_ctl_device_attr attr;
    uint32_t version;
    int supported;

    mrc_ctl_query_version(&version, NULL, NULL, NULL);
    CHECK(version == MRC_CTL_API_VER(1, 0, 1));
    CHECK(!mrc_ctl_query_device_ex(&(struct ibv_context){0}, NULL, &attr, &supported) && !supported);
    CHECK(!mrc_ctl_query_device_ex(a.verbs, a.context, &attr, &supported) && supported);
    CHECK(attr.phy_port_mask == 0x6 && attr.cc.cc_max_profiles == 4 &&
          attr.ev.ev_free_count == attr.ev.ev_max_count);
    CHECK(!strcmp(attr.cc.algorithms[0], "uet-1.0-nscc") && !attr.cc.algorithms[1]);

    FAILS(mrc_ctl_query_port(a.context, 0, &got, MRC_CTL_PORT_ADMIN_STATE), -1, EINVAL);
    FAILS(mrc_ctl_modify_port(a.context, 3, &off, MRC_CTL_PORT_ADMIN_STATE), -1, EINVAL);
    CHECK(!mrc_ctl_modify_port(a.context, 1, &off, MRC_CTL_PORT_ADMIN_STATE));
    FAILS(mrc_ctl_modify_port(a.context, 2, &off, MRC_CTL_PORT_ADMIN_STATE), -1, EINVAL);
    CHECK(!mrc_ctl_query_port(a.context, 1, &got, MRC_CTL_PORT_ADMIN_STATE) && !got.port_admin_state);
    CHECK(!mrc_ctl_query_port(a.context, 2, &got, MRC_CTL_PORT_ADMIN_STATE) && got.port_admin_state);
    reset_both();
    connect_end(&a);
    connect_end(&b);
    write_all();
    pause_at("port 1 is disabled");
    CHECK(!mrc_ctl_modify_port(a.context, 1, &on, MRC_CTL_PORT_ADMIN_STATE));
}

static void formats(void)
{
    struct mrc_ctl_ev_fmt_field fields[] = {{12}, {8}}, got[2];
    struct mrc_ctl_ev_fmt_profile_attr attr = {MRC_CTL_PROFILE_OFFLINE,
                                               MRC_CTL_PROFILE_ONLINE,
                                               MRC_CTL_EV_FMT_MODE_UDP,
                                               {MRC_CTL_EV_FMT_OP_MODIFY_FIELDS, fields, 2},
                                               {1}};
    int all = STATE | MRC_CTL_EV_FMT_PROFILE_MODE | MRC_CTL_EV_FMT_PROFILE_OP;

    FAILS(move_format(5, MRC_CTL_PROFILE_ONLINE), -1, EINVAL);
    FAILS(move_format(5, MRC_CTL_PROFILE_OFFLINE), -1, EINVAL);
    FAILS(mrc_ctl_modify_ev_fmt_profile(a.context, 5, &attr, all), -1, E2BIG);
    attr.ev_fmt_mode = MRC_CTL_EV_FMT_MODE_STEV;
    FAILS(mrc_ctl_modify_ev_fmt_profile(a.context, 5, &attr, all | MRC_CTL_EV_FMT_PROFILE_CUR_STATE), -1,
          EINVAL);
    FAILS(mrc_ctl_modify_ev_fmt_profile(a.context, 5, &attr, all | MRC_CTL_EV_FMT_VENDOR_CFG), -1, EINVAL);
    FAILS(mrc_ctl_query_ev_fmt_profile(a.context, 5, &attr, all), -1, EINVAL);
    CHECK(!mrc_ctl_modify_ev_fmt_profile(a.context, 5, &attr, all) &&
          !move_format(5, MRC_CTL_PROFILE_ONLINE));
    FAILS(mrc_ctl_modify_ev_fmt_profile(a.context, 5, &attr, MRC_CTL_EV_FMT_PROFILE_OP), -1, EINVAL);

    attr = (struct mrc_ctl_ev_fmt_profile_attr){.ev_fmt_op = {MRC_CTL_EV_FMT_OP_QUERY_FIELDS, got, 1}};
    FAILS(mrc_ctl_query_ev_fmt_profile(a.context, 5, &attr, all), -1, E2BIG);
    CHECK(attr.ev_fmt_op.fmt_field_count == 2 && !mrc_ctl_query_ev_fmt_profile(a.context, 5, &attr, all));
    CHECK(attr.profile_state == MRC_CTL_PROFILE_ONLINE && attr.ev_fmt_mode == MRC_CTL_EV_FMT_MODE_STEV &&
          got[1].width == 8);
    CHECK(!mrc_ctl_query_ev_fmt_profile(b.context, 5, &attr, STATE) &&
          attr.profile_state == MRC_CTL_PROFILE_INIT);
}

static void evs(void)
{
    struct mrc_ctl_ev_op_entry asked[] = {{.ev = ev(0xC001, 1)}, {.ev = ev(0xC002, 2)}};
    struct mrc_ctl_ev_profile_attr attr = {
        .profile_state = MRC_CTL_PROFILE_OFFLINE, .ev_mode = MRC_CTL_EV_MODE_EXP, .ev_count = 9999};
    int shape = STATE | MRC_CTL_EV_PROFILE_MODE | MRC_CTL_EV_PROFILE_FMT_ID | MRC_CTL_EV_PROFILE_COUNT;

    FAILS(mrc_ctl_modify_ev_profile(a.context, 7, &attr, shape), -1, E2BIG);
    attr.ev_count = 4;
    FAILS(mrc_ctl_modify_ev_profile(a.context, 7, &attr, shape), -1, EINVAL);
    attr.ev_fmt_profile_id = 5;
    FAILS(mrc_ctl_modify_ev_profile(a.context, 7, &attr,
                                    shape | MRC_CTL_EV_PROFILE_EV_OP | MRC_CTL_EV_PROFILE_EV_FIELDS_OP),
          -1, EINVAL);
    CHECK(!mrc_ctl_modify_ev_profile(a.context, 7, &attr, shape));
    FAILS(move_evs(7, MRC_CTL_PROFILE_ONLINE), -1, EINVAL);
    FAILS(replace(MRC_CTL_EV_UNPOPULATED, ev(1, 3)), -1, EINVAL);
    FAILS(replace(MRC_CTL_EV_UNPOPULATED, ev(1 << 20, 1)), -1, EINVAL);
    for (int i = 0; i < 4; i++)
        CHECK(!replace(MRC_CTL_EV_UNPOPULATED, ev(0xC000 + i, 1 + i / 2)));
    FAILS(replace(MRC_CTL_EV_UNPOPULATED, ev(1, 1)), -1, ENOENT);

    reset_both();
    a.profiles.profile.ev_profile_id = 7;
    FAILS(ready_to_receive(&a), EINVAL, EINVAL);
    CHECK(!move_evs(7, MRC_CTL_PROFILE_ONLINE) && !set_state(ev(0xC001, 1), MRC_CTL_EV_DENIED));
    connect_end(&a);
    connect_end(&b);
    write_all();
    pause_at("0xc001 is denied");

    FAILS(move_evs(7, MRC_CTL_PROFILE_OFFLINE), -1, EBUSY);
    FAILS(move_format(5, MRC_CTL_PROFILE_OFFLINE), -1, EBUSY);
    FAILS(mrc_ctl_modify_ev_profile(a.context, 7, &attr, MRC_CTL_EV_PROFILE_COUNT), -1, EINVAL);
    FAILS(set_state(ev(0xC001, 2), MRC_CTL_EV_DENIED), -1, ENOENT);
    FAILS(set_state(ev(0xC000, 1), MRC_CTL_EV_ASSUMED_BAD), -1, EINVAL);
    FAILS(replace(ev(0xC000, 1), ev(0xC009, 2)), -1, EBUSY);
    CHECK(!set_state(ev(0xC002, 2), MRC_CTL_EV_DENIED) && !set_state(ev(0xC003, 2), MRC_CTL_EV_DENIED));
    FAILS(set_state(ev(0xC000, 1), MRC_CTL_EV_DENIED), -1, EINVAL);
    CHECK(!set_state(ev(0xC001, 1), MRC_CTL_EV_GOOD) && !replace(ev(0xC003, 2), ev(0xAD003, 2)));
    attr.ev_op = (typeof(attr.ev_op)){MRC_CTL_EV_OP_QUERY_EV_STATE, asked, 2};
    CHECK(!mrc_ctl_query_ev_profile(a.context, 7, &attr, MRC_CTL_EV_PROFILE_EV_OP));
    CHECK(asked[0].state == MRC_CTL_EV_GOOD && asked[1].state == MRC_CTL_EV_DENIED);
    attr.ev_op.op = MRC_CTL_EV_OP_QUERY_EV_ARRAY;
    FAILS(mrc_ctl_query_ev_profile(a.context, 7, &attr, MRC_CTL_EV_PROFILE_EV_OP), -1, E2BIG);
    CHECK(attr.ev_op.entry_count == 4);
    write_all();
    pause_at("0xc002 is denied, and 0xc003 replaced");

    reset_both();
    CHECK(!move_evs(7, MRC_CTL_PROFILE_OFFLINE) && !move_evs(7, MRC_CTL_PROFILE_INIT));
    a.profiles.profile.ev_profile_id = 0;
}

static void congestion(void)
{
    struct mrc_ctl_cc_profile_attr attr = {0};
    int both = MRC_CTL_CC_PROFILE_ALGORITHM | MRC_CTL_CC_PROFILE_CONFIG;

    CHECK(!mrc_ctl_query_cc_profile(a.context, 0, &attr, STATE | both));
    CHECK(attr.profile_state == MRC_CTL_PROFILE_ONLINE && !strcmp(attr.algorithm, "uet-1.0-nscc"));

    struct mrc_ctl_cc_nscc_cfg config = *(const struct mrc_ctl_cc_nscc_cfg *)attr.cc_config;

    CHECK(config.gamma == 0.8f && config.qa_threshold == UINT32_MAX && config.qa_gate == 3);
    attr = (struct mrc_ctl_cc_profile_attr){
        .profile_state = MRC_CTL_PROFILE_OFFLINE, .algorithm = "cubic", .cc_config = &config};
    FAILS(mrc_ctl_modify_cc_profile(a.context, 9, &attr, STATE | both), -1, EINVAL);
    attr.algorithm = "uet-1.0-nscc";
    for (int id = 9; id < 12; id++)
        CHECK(!mrc_ctl_modify_cc_profile(a.context, id, &attr, STATE | MRC_CTL_CC_PROFILE_ALGORITHM));
    FAILS(mrc_ctl_modify_cc_profile(a.context, 12, &attr, STATE | both), -1, ENOMEM);
    FAILS(move_cc(10, MRC_CTL_PROFILE_ONLINE), -1, EINVAL);
    config.gamma = 2;
    FAILS(mrc_ctl_modify_cc_profile(a.context, 10, &attr, MRC_CTL_CC_PROFILE_CONFIG), -1, EINVAL);
    config.gamma = 0.5;
    config.max_cwnd = 20480;
    CHECK(!mrc_ctl_modify_cc_profile(a.context, 10, &attr, MRC_CTL_CC_PROFILE_CONFIG));

    a.profiles.profile.cc_profile_id = 10;
    CHECK(!ready_to_receive(&a));
    FAILS(ready_to_send(&a), EINVAL, EINVAL);
    CHECK(!move_cc(10, MRC_CTL_PROFILE_ONLINE) && !ready_to_send(&a));
    connect_end(&b);
    write_all();
    pause_at("the window is at most 20480");
    FAILS(move_cc(10, MRC_CTL_PROFILE_OFFLINE), -1, EBUSY);
    config.max_cwnd = 10240;
    CHECK(!mrc_ctl_modify_cc_profile(a.context, 10, &attr, MRC_CTL_CC_PROFILE_CONFIG));
    reset_both(); /* A running QP keeps its largest window. */
    connect_end(&a);
    connect_end(&b);
    write_all();
    pause_at("the window is at most 10240");

    attr.algorithm = attr.cc_config = NULL;
    CHECK(!mrc_ctl_modify_cc_profile(a.context, 9, &attr, both) && !move_cc(9, MRC_CTL_PROFILE_ONLINE));
    CHECK(!mrc_ctl_query_cc_profile(a.context, 9, &attr, both) && !attr.algorithm);
}

static void probes_and_events(void)
{
    struct mrc_ctl_ep_req requests[100];
    struct mrc_ctl_ep_rsp answers[100];
    struct mrc_ctl_ev_event event;
    struct mrc_cq *cq = mrc_ctl_create_ev_event_cq(a.context, 1, NULL, NULL, 0);
    int answered, sum = 0;

    for (int i = 0; i < 100; i++)
        requests[i] = (struct mrc_ctl_ep_req){
            i, a.own.gid, b.own.gid, MRC_CTL_EV_FMT_MODE_UDP, ev(0xC000 + i, 1 + i % 2), {{0}}};
#define SEND(dscp, type, count)                                                                              \
    mrc_ctl_ep_batch_send_wait(a.context, dscp, type, requests, count, 100000, answers, &answered)
    CHECK(!SEND(48, MRC_CTL_EP_OP_EV_PROBE, 100) && answered == 100);
    for (int i = 0; i < 100; sum += answers[i++].req_id)
        CHECK(answers[i].port == 1 + answers[i].req_id % 2 && answers[i].rtt > 0 && answers[i].rtt < 10000);
    CHECK(sum == 99 * 100 / 2);
    FAILS(SEND(5, MRC_CTL_EP_OP_EV_PROBE, 1), -1, ENOTSUP);
    FAILS(SEND(0, MRC_CTL_EP_OP_PORT_STATUS_UPDATE, 1), -1, ENOTSUP);
    requests[1].dgid.raw[15] = 99;
    FAILS(SEND(0, MRC_CTL_EP_OP_EV_PROBE, 2), -1, EHOSTUNREACH);
    requests[0].ev_fmt_mode = MRC_CTL_EV_FMT_MODE_SRV6;
    FAILS(SEND(0, MRC_CTL_EP_OP_EV_PROBE, 1), -1, EINVAL);

    FAILS(mrc_ctl_poll_ev_event(a.cq, 1, &event), -EINVAL, EINVAL);
    FAILS(mrc_poll_cq(cq, 1, &(struct ibv_wc){0}), -1, EINVAL);
    FAILS(mrc_create_qp(a.context, &(struct mrc_qp_init_attr){.send_cq = cq, .recv_cq = cq, .pd = a.pd}),
          NULL, EINVAL);
    CHECK(mrc_ctl_poll_ev_event(cq, 1, &event) == 0 && !mrc_destroy_cq(cq));
}

/* This NIC has one class for all its QPs. */
static void classes(void)
{
    struct mrc_qp_init_attr init = {.send_cq = a.cq, .recv_cq = a.cq, .pd = a.pd};
    struct end other = {.qp = mrc_create_qp(a.context, &init), .peer = b.own, .traffic_class = 49 << 2};

    CHECK(!move(other.qp, IBV_QPS_INIT));
    FAILS(ready_to_receive(&other), EINVAL, EINVAL);
    other.traffic_class = 10 << 2;
    FAILS(ready_to_receive(&other), EOPNOTSUPP, EOPNOTSUPP);
    CHECK(!mrc_destroy_qp(other.qp));
}

/* A CQ of one entry, which is polled once after each pause. */
static void overrun(void)
{
    struct mrc_context_attr old = {.mrc_api_version_used = MRC_API_VER(1, 0, 0)};
    struct ibv_context *verbs = open_named("host0");
    struct mrc_context *context = mrc_create_context(verbs, &old);
    struct mrc_ctl_ev_profile_attr attr = {.ev_event_mask = MRC_CTL_EV_GOOD | MRC_CTL_EV_ASSUMED_BAD};
    struct mrc_cq *small = mrc_ctl_create_ev_event_cq(context, 1, NULL, NULL, 0);
    /* That version's events end before their state, and the sanitizer sees a byte more. */
    void *bytes = malloc(offsetof(struct mrc_ctl_ev_event, state));
    uint32_t dropped;

    CHECK(small && !mrc_ctl_modify_ev_profile(context, 0, &attr, MRC_CTL_EV_PROFILE_EVENT_MASK));
    for (int round = 0; round < 2; round++) {
        pause_at("waiting");
        usleep(100000);
        while (!mrc_ctl_poll_ev_event(small, 1, bytes))
            usleep(1000);
        memcpy(&dropped, (char *)bytes + offsetof(struct mrc_ctl_ev_event, drop_count), sizeof dropped);
        printf("%u dropped\n", dropped);
    }
    free(bytes);
    CHECK(!mrc_destroy_cq(small) && !mrc_destroy_context(context) && !ibv_close_device(verbs));
}

int main(int argc, char **argv)
{
    if (argc > 1 && !strcmp(argv[1], "overrun")) {
        overrun();
        return 0;
    }
    open_end(&a, "host0", SIZE);
    open_end(&b, "host1", SIZE);
    device_and_ports();
    formats();
    evs();
    congestion();
    probes_and_events();
    classes();
    CHECK(!mrc_ctl_modify_port(a.context, 2, &(struct mrc_ctl_port_attr){0}, MRC_CTL_PORT_ADMIN_STATE));
    close_end(&a);
    close_end(&b);
}
