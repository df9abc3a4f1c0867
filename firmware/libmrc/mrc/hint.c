/* Hints. The NIC sets nothing aside for a QP that depends on them, so they are only kept. */
#include <stdlib.h>

#include "objects.h"

#define ALL_MEMBERS                                                                                          \
    (MRC_QP_HINT_NUM_QPS_PER_PEER | MRC_QP_HINT_NUM_SEND_PEERS | MRC_QP_HINT_NUM_REMOTE_RECV_PEERS |         \
     MRC_QP_HINT_VENDOR_CFG)

/* Returns 0 or an errno, and then changes nothing. */
static int change(struct mrc_qp_hint_attr *kept, const struct mrc_qp_hint_attr *from, int mask)
{
    struct mrc_qp_hint_attr attr = *kept, *to = &attr;

    if (mask & ~ALL_MEMBERS || (mask & MRC_QP_HINT_VENDOR_CFG && !is_blank(from->vendor_cfg)))
        return EINVAL;
    COPY_IF(MRC_QP_HINT_NUM_QPS_PER_PEER, num_qps_per_peer);
    COPY_IF(MRC_QP_HINT_NUM_SEND_PEERS, num_send_peers);
    COPY_IF(MRC_QP_HINT_NUM_REMOTE_RECV_PEERS, num_remote_recv_peers);
    if (attr.num_qps_per_peer < 0 || attr.num_send_peers < 0 || attr.num_remote_recv_peers < 0)
        return EINVAL;
    *kept = attr;
    return 0;
}

struct mrc_qp_hint *mrc_create_qp_hint(struct mrc_context *context, struct mrc_qp_hint_init_attr *init)
{
    LOCK(context->device);
    struct mrc_qp_hint_attr attr = {0};
    int error = init ? change(&attr, &init->attr, ALL_MEMBERS) : EINVAL;
    struct mrc_qp_hint *hint = error ? null_result(error) : malloc(sizeof *hint);

    if (hint) {
        *hint = (struct mrc_qp_hint){.context = context, .attr = attr};
        context->users++;
    }
    return hint;
}

int mrc_query_qp_hint(struct mrc_qp_hint *hint, struct mrc_qp_hint_attr *attr, int mask)
{
    if (!hint || !attr || mask & ~ALL_MEMBERS)
        return minus_one_result(EINVAL);

    LOCK(hint->context->device);

    *attr = hint->attr;
    return 0;
}

int mrc_modify_qp_hint(struct mrc_qp_hint *hint, struct mrc_qp_hint_attr *attr, int mask)
{
    if (!hint || !attr)
        return minus_one_result(EINVAL);

    LOCK(hint->context->device);

    return minus_one_result(change(&hint->attr, attr, mask));
}

int mrc_destroy_qp_hint(struct mrc_qp_hint *hint)
{
    if (!hint)
        return minus_one_result(EINVAL);

    LOCK(hint->context->device);

    if (hint->users)
        return minus_one_result(EBUSY);
    hint->context->users--;
    free(hint);
    return 0;
}
