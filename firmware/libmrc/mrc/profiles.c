/* The controller's calls about the device, its ports and its profiles.
 *
 * Profiles outlive a process, so the server keeps them and judges each change. This file only carries them.
 */
#include <string.h>

#include "objects.h"

static const char *algorithms[] = {"uet-1.0-nscc", NULL};
/* What a query calls the algorithm of a scenario that has one of its own. */
static const char plugin[] = "mrcnic-plugin";

/* The server reads and writes these as they are. */
_Static_assert(sizeof(struct mrc_ctl_ev_op_entry) == 76 && sizeof(struct mrc_ctl_cc_nscc_cfg) == 52,
               "layouts");

/* What the attributes of all kinds have, without their pointers. */
struct head {
    uint32_t mask, state, current, mode;
    uint64_t format;
    uint32_t count, min_active, event_mask, op;
};

/* The array of an operation. `count` is null if there is none. */
struct items {
    void *first;
    size_t size;
    int *count;
    bool sent, received;
};

/* Returns 0 or an errno. A query gives `head` its answer. */
static int exchange(struct mrc_context *context, uint32_t request, uint32_t kind, uint64_t id,
                    struct head *head, struct items items)
{
    struct link *link = &context->device->link;
    LOCK(context->device);
    int room = items.count ? *items.count : 0;
    struct call call = {.kind = request, .b = kind, .c = id, .sent = {{head, sizeof *head}}};

    if (room < 0 || (room && !items.first))
        return EINVAL;
    call.sent[1] = (struct iovec){items.first, items.sent ? (size_t)room * items.size : 0};

    int error = link_call(link, &call);

    link_read(link, &call, head, sizeof *head);
    if (!error && items.received) {
        *items.count = (int)(call.unread / items.size);
        error = *items.count > room ? E2BIG : 0;
    }
    link_read(link, &call, items.received && !error ? items.first : NULL, call.unread);
    return link->ended ? ENODEV : error;
}

static bool is_wrong(const struct mrc_context *context, const uint8_t *vendor_cfg, int mask, uint32_t request)
{
    return !context || (request == REQUEST_MODIFY && mask & INT32_MIN && !is_blank(vendor_cfg));
}

void mrc_ctl_query_version(uint32_t *current, uint32_t *oldest, uint32_t *vendor, uint32_t *oldest_vendor)
{
    _Static_assert(MRC_CTL_API_CURRENT_VERSION == MRC_API_CURRENT_VERSION, "both have one version");
    mrc_query_version(current, oldest, vendor, oldest_vendor);
}

int mrc_ctl_query_device(struct ibv_context *verbs, struct mrc_ctl_device_attr *attr)
{
    struct device *device = device_of(verbs);

    if (!device || !attr)
        return minus_one_result(verbs && attr ? EOPNOTSUPP : EINVAL);

    LOCK(device);
    struct call call = {.kind = REQUEST_LIMITS};
    int error = link_call(&device->link, &call);

    *attr = (struct mrc_ctl_device_attr){
        .mrc_ctl_protocol_version = MRC_CTL_PROTOCOL_VERSION_1,
        .cc.algorithms = algorithms,
        .opt_attr = MRC_CTL_OPT_CAP_EV_PROFILE_MODIFY_ONLINE | MRC_CTL_OPT_CAP_CC_PROFILE_MODIFY_ONLINE |
                    MRC_CTL_OPT_CAP_EV_EVENT | MRC_CTL_OPT_CAP_EV_EVENT_PRECISE_DROP_CNT |
                    MRC_CTL_OPT_CAP_EP_OP_EV_PROBE,
    };
    link_read(&device->link, &call, &attr->ev, sizeof attr->ev);
    link_read(&device->link, &call, &attr->cc.cc_max_profiles, sizeof attr->cc.cc_max_profiles);
    link_read(&device->link, &call, &attr->phy_port_mask, sizeof attr->phy_port_mask);
    if (!attr->cc.cc_max_profiles)
        attr->cc.algorithms++;
    return minus_one_result(device->link.ended ? ENODEV : error);
}

int mrc_ctl_query_device_ex(struct ibv_context *verbs, struct mrc_context *context,
                            struct mrc_ctl_device_attr *attr, int *supported)
{
    if (!verbs || !attr || !supported || (context && context->device != device_of(verbs)))
        return minus_one_result(EINVAL);
    *attr = (struct mrc_ctl_device_attr){0};
    *supported = device_of(verbs) != NULL;
    return *supported ? mrc_ctl_query_device(verbs, attr) : 0;
}

static int port(uint32_t request, struct mrc_context *context, uint8_t number, struct mrc_ctl_port_attr *attr,
                int mask)
{
    if (!context || !attr)
        return minus_one_result(EINVAL);

    struct head head = {.mask = mask, .state = attr->port_admin_state};
    int error = exchange(context, request, SUBJECT_PORT, number, &head, (struct items){0});

    if (!error && request == REQUEST_QUERY)
        attr->port_admin_state = head.state;
    return minus_one_result(error);
}

static int format(uint32_t request, struct mrc_context *context, uint64_t id,
                  struct mrc_ctl_ev_fmt_profile_attr *attr, int mask)
{
    if (!attr || is_wrong(context, attr->vendor_cfg, mask, request))
        return minus_one_result(EINVAL);

    struct head head = {.mask = mask, .state = attr->profile_state, .current = attr->cur_profile_state};
    struct items items = {0};

    head.mode = attr->ev_fmt_mode;
    if (mask & MRC_CTL_EV_FMT_PROFILE_OP) {
        bool reads = (head.op = attr->ev_fmt_op.op) == MRC_CTL_EV_FMT_OP_QUERY_FIELDS;

        items = (struct items){attr->ev_fmt_op.fmt_fields, sizeof(struct mrc_ctl_ev_fmt_field),
                               &attr->ev_fmt_op.fmt_field_count, !reads, reads};
    }

    int error = exchange(context, request, SUBJECT_FORMAT, id, &head, items);

    if (!error && request == REQUEST_QUERY) {
        attr->profile_state = attr->cur_profile_state = head.state;
        attr->ev_fmt_mode = head.mode;
    }
    return minus_one_result(error);
}

static int evs(uint32_t request, struct mrc_context *context, uint64_t id,
               struct mrc_ctl_ev_profile_attr *attr, int mask)
{
    if (!attr || is_wrong(context, attr->vendor_cfg, mask, request))
        return minus_one_result(EINVAL);

    struct head head = {mask,
                        attr->profile_state,
                        attr->cur_profile_state,
                        attr->ev_mode,
                        attr->ev_fmt_profile_id,
                        attr->ev_count,
                        attr->ev_min_active,
                        attr->ev_event_mask,
                        0};
    struct items items = {0};

    if (mask & MRC_CTL_EV_PROFILE_EV_OP) {
        head.op = attr->ev_op.op;
        items =
            (struct items){attr->ev_op.entries, sizeof *attr->ev_op.entries, &attr->ev_op.entry_count,
                           head.op != MRC_CTL_EV_OP_QUERY_EV_ARRAY, head.op >= MRC_CTL_EV_OP_QUERY_EV_STATE};
    } else if (mask & MRC_CTL_EV_PROFILE_EV_FIELDS_OP) {
        bool reads = (head.op = attr->ev_fields_op.op) == MRC_CTL_EV_FIELDS_OP_QUERY_FIELDS;

        items = (struct items){attr->ev_fields_op.fields, sizeof *attr->ev_fields_op.fields,
                               &attr->ev_fields_op.field_count, !reads, reads};
    }

    int error = exchange(context, request, SUBJECT_EVS, id, &head, items);

    if (!error && request == REQUEST_QUERY) {
        attr->profile_state = attr->cur_profile_state = head.state;
        attr->ev_mode = head.mode;
        attr->ev_fmt_profile_id = head.format;
        attr->ev_count = head.count;
        attr->ev_min_active = head.min_active;
        attr->ev_event_mask = (int)head.event_mask;
    }
    return minus_one_result(error);
}

static int congestion(uint32_t request, struct mrc_context *context, uint64_t id,
                      struct mrc_ctl_cc_profile_attr *attr, int mask)
{
    if (!attr || is_wrong(context, attr->vendor_cfg, mask, request))
        return minus_one_result(EINVAL);

    bool reads = request == REQUEST_QUERY;
    struct head head = {.mask = mask, .state = attr->profile_state, .current = attr->cur_profile_state};
    struct items items = {0};
    int one = 1;

    if (!reads && mask & MRC_CTL_CC_PROFILE_ALGORITHM && attr->algorithm)
        head.mode = strcmp(attr->algorithm, *algorithms) ? UINT32_MAX : ALGORITHM_NSCC;
    if (!reads && !attr->cc_config && mask & MRC_CTL_CC_PROFILE_ALGORITHM && !attr->algorithm)
        head.mask &= ~(uint32_t)MRC_CTL_CC_PROFILE_CONFIG; /* No algorithm needs none. */
    if (head.mask & MRC_CTL_CC_PROFILE_CONFIG)
        items = (struct items){reads ? &context->queried_cc : (void *)attr->cc_config,
                               sizeof context->queried_cc, &one, !reads, reads};

    int error = exchange(context, request, SUBJECT_CONGESTION, id, &head, items);

    if (!error && reads) {
        attr->profile_state = attr->cur_profile_state = head.state;
        attr->algorithm = head.mode == ALGORITHM_NSCC ? *algorithms : head.mode ? plugin : NULL;
        attr->cc_config = one ? items.first : NULL;
    }
    return minus_one_result(error);
}

#define MODIFY_AND_QUERY(name, id_type, function)                                                            \
    int mrc_ctl_modify_##name(struct mrc_context *context, id_type id, struct mrc_ctl_##name##_attr *attr,   \
                              int mask)                                                                      \
    {                                                                                                        \
        return function(REQUEST_MODIFY, context, id, attr, mask);                                            \
    }                                                                                                        \
    int mrc_ctl_query_##name(struct mrc_context *context, id_type id, struct mrc_ctl_##name##_attr *attr,    \
                             int mask)                                                                       \
    {                                                                                                        \
        return function(REQUEST_QUERY, context, id, attr, mask);                                             \
    }

MODIFY_AND_QUERY(port, uint8_t, port)
MODIFY_AND_QUERY(ev_fmt_profile, uint64_t, format)
MODIFY_AND_QUERY(ev_profile, uint64_t, evs)
MODIFY_AND_QUERY(cc_profile, uint64_t, congestion)
