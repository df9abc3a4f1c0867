/* Devices, contexts and asynchronous events. */
#include <stdlib.h>

#include "objects.h"

#define MPR_UNIT_LOG 7

void mrc_query_version(uint32_t *current, uint32_t *oldest, uint32_t *vendor, uint32_t *oldest_vendor)
{
    if (current)
        *current = MRC_API_CURRENT_VERSION;
    if (oldest)
        *oldest = MRC_API_LAST_SUPPORTED_VERSION;
    if (vendor)
        *vendor = MRC_VENDOR_API_CURRENT_VERSION;
    if (oldest_vendor)
        *oldest_vendor = MRC_VENDOR_API_LAST_SUPPORTED_VERSION;
}

int mrc_query_device(struct ibv_context *verbs, struct mrc_device_attr *attr, int *supported)
{
    const struct device *device = device_of(verbs);

    if (!verbs || !attr || !supported)
        return minus_one_result(EINVAL);
    *attr = (struct mrc_device_attr){0};
    *supported = device != NULL;
    if (!device)
        return 0;
    attr->mrc_protocol_version = MRC_PROTOCOL_VERSION_1;
    attr->wimm_attr.max_wimm = attr->wimm_attr.max_wimm_dest = 1u << device->nic.identity.immediates_log;
    attr->mpr_attr.max_mpr = 1u << (device->nic.identity.mpr_log - MPR_UNIT_LOG);
    attr->mpr_attr.mpr_resolution = 1;
    attr->qp_attr.max_qp_hint = INT32_MAX;
    attr->cap = MRC_DEVICE_CAP_TRIM_NACK | MRC_DEVICE_CAP_DYNAMIC_MPR;
    if (device->link.defaults.service_time)
        attr->cap |= MRC_DEVICE_CAP_SVC_TIME;
    return 0;
}

int mrc_query_device_ex(struct ibv_context *verbs, struct mrc_context *context, struct mrc_device_attr *attr,
                        int *supported)
{
    if (context && context->device != device_of(verbs))
        return minus_one_result(EINVAL);
    return mrc_query_device(verbs, attr, supported);
}

static bool is_newer(uint32_t version, uint32_t current)
{
    return version > current && version != MRC_API_VER_LATEST;
}

struct mrc_context *mrc_create_context(struct ibv_context *verbs, struct mrc_context_attr *attr)
{
    struct device *device = device_of(verbs);

    if (!device)
        return null_result(verbs ? EOPNOTSUPP : EINVAL);
    if (attr && (is_newer(attr->mrc_api_version_used, MRC_API_CURRENT_VERSION) ||
                 is_newer(attr->mrc_vendor_api_version_used, MRC_VENDOR_API_CURRENT_VERSION)))
        return null_result(EOPNOTSUPP);

    struct mrc_context *context = calloc(1, sizeof *context);

    if (context) {
        context->device = device;
        context->version_used = attr ? attr->mrc_api_version_used : 0;
    }
    return context;
}

int mrc_destroy_context(struct mrc_context *context)
{
    LOCK(context->device);

    if (context->users)
        return minus_one_result(EBUSY);
    free(context);
    return 0;
}

int mrc_get_async_event(struct mrc_context *context, struct mrc_async_event *event)
{
    struct notice notice;
    int error = device_next_event(context->device, false, &notice);

    if (error)
        return minus_one_result(error);
    *event = (struct mrc_async_event){.event_type = notice.type};
    if (!notice.subject)
        event->element.port_num = PORT_NUMBER;
    else if (notice.type == IBV_EVENT_CQ_ERR)
        event->element.cq = CONTAINER_OF(notice.subject, struct mrc_cq, base.subject);
    else
        event->element.qp = CONTAINER_OF(notice.subject, struct mrc_qp, base.subject);
    return 0;
}

static void acknowledge(struct device *device, struct subject *subject, unsigned count)
{
    LOCK(device);

    subject->unacknowledged -= count < subject->unacknowledged ? count : subject->unacknowledged;
    pthread_cond_broadcast(&device->acknowledged);
}

void mrc_ack_cq_events(struct mrc_cq *cq, unsigned int count)
{
    acknowledge(cq->context->device, &cq->base.subject, count);
}

void mrc_ack_async_event(struct mrc_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_CQ_ERR:
        mrc_ack_cq_events(event->element.cq, 1);
        break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        acknowledge(event->element.qp->context->device, &event->element.qp->base.subject, 1);
        break;
    default:
        break;
    }
}
