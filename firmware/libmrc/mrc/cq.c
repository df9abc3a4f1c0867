/* Completion queues and their channels. */
#include <stdlib.h>
#include <time.h>

#include "objects.h"

/* Room for what a QP flushes as it is destroyed, which the program need not have reckoned with. */
#define SPARE_ENTRIES 1024
/* A program that spins on its CQs would take a processor from the simulation that it waits for. */
#define EMPTY_POLLS_PER_NAP 256
#define NAP_NS 200000

int mrc_create_comp_channel(struct mrc_context *context, struct mrc_comp_channel **result)
{
    LOCK(context->device);
    struct mrc_comp_channel *channel = calloc(1, sizeof *channel);
    int error = channel ? notices_open(&channel->events) : ENOMEM;

    if (error) {
        free(channel);
        return errno_result(error);
    }
    channel->context = context;
    context->users++;
    *result = channel;
    return 0;
}

int mrc_get_comp_channel_fd(struct mrc_comp_channel *channel, int *fd)
{
    if (!channel || !fd)
        return minus_one_result(EINVAL);
    *fd = channel->events.fd;
    return 0;
}

int mrc_destroy_comp_channel(struct mrc_comp_channel *channel)
{
    LOCK(channel->context->device);

    if (channel->users)
        return errno_result(EBUSY);
    channel->context->users--;
    notices_close(&channel->events);
    free(channel);
    return 0;
}

static int open_ring(struct mrc_cq *cq, int entries)
{
    struct device *device = cq->context->device;
    struct nic_ring *ring = &cq->base.nic.ring;
    int error = device_claim(device);

    if (!error)
        error = device_make_ring(device, ring, ring_entries(entries + SPARE_ENTRIES), MRCNIC_CQE_SIZE, true);
    if (!error && !nic_add_cq(&device->nic, &cq->base.nic)) {
        device_free_ring(device, ring);
        return ENOMEM;
    }
    return error;
}

static int open_ev_queue(struct mrc_cq *cq, int entries)
{
    return ev_queue_open(&cq->evs, cq->context->device, &cq->base, entries);
}

static struct mrc_cq *create(struct mrc_context *context, int entries, void *cq_context,
                             struct mrc_comp_channel *channel, int comp_vector,
                             int (*open)(struct mrc_cq *, int))
{
    LOCK(context->device);

    if (entries < 1 || entries > (int)MRCNIC_MAX_RING_ENTRIES || comp_vector ||
        (channel && channel->context != context))
        return null_result(EINVAL);

    struct mrc_cq *cq = malloc(sizeof *cq);

    if (!cq)
        return NULL;
    *cq = (struct mrc_cq){.context = context, .channel = channel, .cq_context = cq_context};

    int error = open(cq, entries);

    if (error) {
        free(cq);
        return null_result(error);
    }
    if (channel) {
        cq->base.channel = &channel->events;
        channel->users++;
    }
    context->users++;
    return cq;
}

struct mrc_cq *mrc_create_cq(struct mrc_context *context, int entries, void *cq_context,
                             struct mrc_comp_channel *channel, int comp_vector)
{
    return create(context, entries, cq_context, channel, comp_vector, open_ring);
}

struct mrc_cq *mrc_ctl_create_ev_event_cq(struct mrc_context *context, int entries, void *cq_context,
                                          struct mrc_comp_channel *channel, int comp_vector)
{
    return create(context, entries, cq_context, channel, comp_vector, open_ev_queue);
}

int mrc_destroy_cq(struct mrc_cq *cq)
{
    struct device *device = cq->context->device;

    if (cq->evs)
        ev_queue_close(cq->evs);

    LOCK(device);

    if (cq->users)
        return errno_result(EBUSY);
    if (!cq->evs)
        nic_remove_cq(&device->nic, &cq->base.nic);
    if (cq->channel) {
        notices_withdraw(cq->base.channel, &cq->base.subject);
        cq->channel->users--;
    }
    device_forget(device, &cq->base.subject);
    device_free_ring(device, &cq->base.nic.ring);
    cq->context->users--;
    free(cq);
    return 0;
}

int mrc_ctl_poll_ev_event(struct mrc_cq *cq, int most, struct mrc_ctl_ev_event *events)
{
    if (!cq || !cq->evs || most < 0 || (most && !events))
        return -errno_result(EINVAL);

    LOCK(cq->context->device);
    uint32_t version = cq->context->version_used;
    bool has_state = !version || version >= MRC_CTL_API_VER(1, 0, 1);

    return ev_queue_take(cq->evs, most, events,
                         has_state ? sizeof *events : offsetof(struct mrc_ctl_ev_event, state));
}

static struct ibv_wc as_verbs(const struct nic_completion *completion)
{
    struct ibv_wc wc = {
        .wr_id = completion->wr_id,
        .status = (enum ibv_wc_status)completion->status, /* The NIC uses the same numbers. */
        .opcode = completion->receive ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RDMA_WRITE,
        .byte_len = completion->length,
        .qp_num = completion->qp->number,
    };

    if (completion->receive && completion->status == MRCNIC_STATUS_OK) {
        wc.imm_data = htobe32(completion->immediate);
        wc.src_qp = completion->qp->context.remote_qpn;
        wc.wc_flags = IBV_WC_WITH_IMM;
    }
    return wc;
}

static int take_completions(struct mrc_cq *cq, int most, struct ibv_wc *completions, bool *nap)
{
    struct device *device = cq->context->device;
    LOCK(device);
    struct nic_cq *ring = &cq->base.nic;
    struct nic_completion completion;
    uint32_t consumed = ring->consumed;
    int count = 0;

    while (count < most && nic_take_completion(&device->nic, ring, &completion))
        completions[count++] = as_verbs(&completion);
    if (count) /* The interrupt for these may be on its way still, and would find the ring empty. */
        device_notify(&cq->base);
    if (ring->consumed != consumed)
        nic_announce(&device->nic, ring);
    device->empty_polls = count ? 0 : device->empty_polls + 1;
    *nap = !count && device->empty_polls % EMPTY_POLLS_PER_NAP == 0;
    if (!count && (device->link.ended || ring->overflowed))
        return minus_one_result(device->link.ended ? ENODEV : EOVERFLOW);
    return count;
}

int mrc_poll_cq(struct mrc_cq *cq, int most, struct ibv_wc *completions)
{
    if (cq->evs)
        return minus_one_result(EINVAL);

    bool nap;
    int count = take_completions(cq, most, completions, &nap);

    if (!count && nap)
        nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    return count;
}

int mrc_req_notify_cq(struct mrc_cq *cq, int solicited_only)
{
    struct device *device = cq->context->device;
    LOCK(device);

    if (solicited_only)
        return errno_result(EOPNOTSUPP);
    if (!cq->channel)
        return errno_result(EINVAL);
    cq->base.nic.armed = true;
    if (cq->evs)
        ev_queue_notify(cq->evs);
    else
        nic_announce(&device->nic, &cq->base.nic);
    return errno_result(device->link.ended ? ENODEV : 0);
}

int mrc_get_cq_event(struct mrc_comp_channel *channel, struct mrc_cq **cq, void **cq_context)
{
    struct device *device = channel->context->device;
    LOCK(device);
    struct notice notice;
    int error = notices_take(&channel->events, &device->lock, false, &notice);

    if (error)
        return minus_one_result(error);
    *cq = CONTAINER_OF(notice.subject, struct mrc_cq, base.subject);
    *cq_context = (*cq)->cq_context;
    return 0;
}
