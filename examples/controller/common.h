/* What the four controllers share. Each is built as docs/guide/programs.md says, and takes a host's name. */
#include <arpa/inet.h>
#include <errno.h>
#include <mrc_ctl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                                     \
    ((condition)                                                                                             \
         ? (void)0                                                                                           \
         : (fprintf(stderr, "%s:%d: %s: %s\n", __FILE__, __LINE__, #condition, strerror(errno)), exit(1)))
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

static struct ibv_context *verbs;
static struct mrc_context *context;
static struct mrc_ctl_device_attr device;

static inline void usage_unless(int is_right, const char *program, const char *arguments)
{
    if (!is_right) {
        fprintf(stderr, "usage: %s %s\n", program, arguments);
        exit(2);
    }
}

static inline void open_host(const char *name)
{
    struct ibv_device **list = ibv_get_device_list(NULL), **found = list;

    CHECK(list);
    while (*found && strcmp(ibv_get_device_name(*found), name))
        found++;
    verbs = *found ? ibv_open_device(*found) : NULL;
    ibv_free_device_list(list);
    if (!verbs) {
        fprintf(stderr, "cannot open %s; does MRCNIC_DEVICES name the folder of `mrcnic serve`?\n", name);
        exit(1);
    }
    CHECK(!mrc_ctl_query_device(verbs, &device));
    CHECK(context = mrc_create_context(verbs, &(struct mrc_context_attr){MRC_API_CURRENT_VERSION, 0}));
    setvbuf(stdout, NULL, _IOLBF, 0);
}

static inline void close_host(void)
{
    CHECK(!mrc_destroy_context(context) && !ibv_close_device(verbs));
}

static inline struct mrc_ctl_ev entropy_ev(uint32_t entropy, int port)
{
    struct mrc_ctl_ev ev = {.port = (uint8_t)port};

    memcpy(ev.val, &entropy, sizeof entropy);
    return ev;
}

static inline uint32_t entropy_of(const struct mrc_ctl_ev *ev)
{
    uint32_t entropy;

    memcpy(&entropy, ev->val, sizeof entropy);
    return entropy;
}

/* An entropy leaves all but its own bytes zero, and an address has a uSID right behind them. */
static inline void print_ev(uint64_t profile, const struct mrc_ctl_ev *ev, enum mrc_ctl_ev_state state)
{
    const char *name = state == MRC_CTL_EV_GOOD ? "good" : state == MRC_CTL_EV_DENIED ? "denied" : "bad";
    char text[INET6_ADDRSTRLEN];

    if (ev->val[4] || ev->val[5])
        inet_ntop(AF_INET6, ev->val, text, sizeof text);
    else
        snprintf(text, sizeof text, "0x%08x", entropy_of(ev));
    printf("profile %llu port %d %s %s\n", (unsigned long long)profile, ev->port, text, name);
}

static inline void move_format(uint64_t id, enum mrc_ctl_profile_state state)
{
    struct mrc_ctl_ev_fmt_profile_attr attr = {.profile_state = state};

    CHECK(!mrc_ctl_modify_ev_fmt_profile(context, id, &attr, MRC_CTL_EV_FMT_PROFILE_STATE));
}

static inline void move_profile(uint64_t id, enum mrc_ctl_profile_state state)
{
    struct mrc_ctl_ev_profile_attr attr = {.profile_state = state};

    CHECK(!mrc_ctl_modify_ev_profile(context, id, &attr, MRC_CTL_EV_PROFILE_STATE));
}

static inline void make_format(uint64_t id, enum mrc_ctl_ev_fmt_mode mode,
                               struct mrc_ctl_ev_fmt_field *fields, int count)
{
    struct mrc_ctl_ev_fmt_profile_attr attr = {
        .profile_state = MRC_CTL_PROFILE_OFFLINE,
        .ev_fmt_mode = mode,
        .ev_fmt_op = {MRC_CTL_EV_FMT_OP_MODIFY_FIELDS, fields, count},
    };
    int mask = MRC_CTL_EV_FMT_PROFILE_STATE | MRC_CTL_EV_FMT_PROFILE_MODE | MRC_CTL_EV_FMT_PROFILE_OP;

    CHECK(!mrc_ctl_modify_ev_fmt_profile(context, id, &attr, mask));
    move_format(id, MRC_CTL_PROFILE_ONLINE);
}

/* The formats of SRv6: a locator and four uSIDs; and a locator and six, with such an address in the SRH. */
static inline void make_srv6_formats(uint64_t plain, uint64_t with_srh)
{
    struct mrc_ctl_ev_fmt_field fields[] = {{32}, {16}, {16}, {16}, {16}, {16},
                                            {16}, {32}, {16}, {16}, {16}, {16}};

    make_format(plain, MRC_CTL_EV_FMT_MODE_SRV6, fields, 5);
    make_format(with_srh, MRC_CTL_EV_FMT_MODE_SRV6, fields, LENGTH(fields));
}

/* It is left OFFLINE. Only a generated one has fields. */
static inline void make_profile(uint64_t id, uint64_t format, uint32_t count, struct mrc_ctl_ev_field *fields,
                                int field_count)
{
    struct mrc_ctl_ev_profile_attr attr = {
        .profile_state = MRC_CTL_PROFILE_OFFLINE,
        .ev_mode = fields ? MRC_CTL_EV_MODE_GEN : MRC_CTL_EV_MODE_EXP,
        .ev_fmt_profile_id = format,
        .ev_count = count,
        .ev_min_active = count / 4,
        .ev_event_mask = MRC_CTL_EV_GOOD | MRC_CTL_EV_ASSUMED_BAD,
        .ev_fields_op = {MRC_CTL_EV_FIELDS_OP_MODIFY_FIELDS, fields, field_count},
    };
    int mask = MRC_CTL_EV_PROFILE_STATE | MRC_CTL_EV_PROFILE_MODE | MRC_CTL_EV_PROFILE_FMT_ID |
               MRC_CTL_EV_PROFILE_COUNT | MRC_CTL_EV_PROFILE_MIN_ACTIVE | MRC_CTL_EV_PROFILE_EVENT_MASK;

    CHECK(device.ev.ev_mode_mask & attr.ev_mode);
    CHECK(!mrc_ctl_modify_ev_profile(context, id, &attr,
                                     mask | (fields ? MRC_CTL_EV_PROFILE_EV_FIELDS_OP : 0)));
}

static inline int change_evs(uint64_t id, enum mrc_ctl_ev_op op, struct mrc_ctl_ev_op_entry *entries,
                             int count)
{
    struct mrc_ctl_ev_profile_attr attr = {.ev_op = {op, entries, count}};

    return mrc_ctl_modify_ev_profile(context, id, &attr, MRC_CTL_EV_PROFILE_EV_OP);
}

/* The caller frees them. */
static inline struct mrc_ctl_ev_op_entry *query_evs(uint64_t id, int *count)
{
    struct mrc_ctl_ev_profile_attr attr = {0};

    CHECK(!mrc_ctl_query_ev_profile(context, id, &attr, MRC_CTL_EV_PROFILE_STATE | MRC_CTL_EV_PROFILE_COUNT));
    attr.ev_op.op = MRC_CTL_EV_OP_QUERY_EV_ARRAY;
    attr.ev_op.entry_count = (int)attr.ev_count;
    CHECK(attr.ev_op.entries = calloc(attr.ev_count, sizeof *attr.ev_op.entries));
    CHECK(!mrc_ctl_query_ev_profile(context, id, &attr, MRC_CTL_EV_PROFILE_EV_OP));
    *count = attr.ev_op.entry_count;
    return attr.ev_op.entries;
}

static inline void print_profile(uint64_t id)
{
    int count;
    struct mrc_ctl_ev_op_entry *entries = query_evs(id, &count);

    for (int i = 0; i < count; i++)
        print_ev(id, &entries[i].ev, entries[i].state);
    free(entries);
}

static inline void remove_profile(uint64_t id)
{
    move_profile(id, MRC_CTL_PROFILE_OFFLINE);
    move_profile(id, MRC_CTL_PROFILE_INIT);
}

static inline void remove_format(uint64_t id)
{
    move_format(id, MRC_CTL_PROFILE_OFFLINE);
    move_format(id, MRC_CTL_PROFILE_INIT);
}

static inline void await_enter(void)
{
    puts("Programs can use it now. Press Enter to remove it.");
    getchar();
}
