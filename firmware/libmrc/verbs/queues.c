#include "queues.h"

#include <stdlib.h>

#include "device/device.h"

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
    (void)cq, (void)most, (void)completions;
    return 0;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    (void)cq, (void)solicited_only;
    return 0;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
    (void)context, (void)init;
    return null_result(EOPNOTSUPP);
}

void offer_queues(struct verbs_context *verbs)
{
    verbs->context.ops.poll_cq = poll_cq;
    verbs->context.ops.req_notify_cq = req_notify_cq;
    verbs->create_qp_ex = create_qp_ex;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    if (entries < 1 || channel || comp_vector)
        return null_result(EINVAL);

    struct ibv_cq *cq = malloc(sizeof *cq);

    if (cq)
        *cq = (struct ibv_cq){.context = context, .cq_context = cq_context, .cqe = entries};
    return cq;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    free(cq);
    return 0;
}

/* Only the port's and the device's: an event of MRC's names an object that verbs does not know. */
int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    struct notice notice;
    int error = device_next_event(device_of(context), true, &notice);

    if (!error)
        *event = (struct ibv_async_event){.element.port_num = PORT_NUMBER, .event_type = notice.type};
    return minus_one_result(error);
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    (void)event;
}
