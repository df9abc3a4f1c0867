/* A batch of EV probes. It has a connection of its own, so that it holds up no other thread. */
#include <stdlib.h>

#include "objects.h"

struct probe {
    uint8_t source[GID_SIZE], peer[GID_SIZE];
    uint32_t form;
    struct mrc_ctl_ev ev;
};

struct answer {
    uint32_t place, round_trip_ns;
};

/* Returns 0 or an errno. */
static int send_and_wait(struct link *link, struct call *call, const struct mrc_ctl_ep_req *requests,
                         int count, struct mrc_ctl_ep_rsp *answers, int *answered)
{
    struct probe *probes = calloc((size_t)count, sizeof *probes);

    if (!probes)
        return ENOMEM;
    for (int i = 0; i < count; i++) {
        memcpy(probes[i].source, requests[i].sgid.raw, GID_SIZE);
        memcpy(probes[i].peer, requests[i].dgid.raw, GID_SIZE);
        probes[i].form = requests[i].ev_fmt_mode;
        probes[i].ev = requests[i].req_ev;
    }
    call->sent[0] = (struct iovec){probes, (size_t)count * sizeof *probes};

    int error = link_call(link, call);

    free(probes);
    while (call->unread && *answered < count) {
        struct answer answer = {0};

        link_read(link, call, &answer, sizeof answer);
        if (link->ended || answer.place >= (uint32_t)count)
            return ENODEV;
        /* Planes are apart, so an answer comes in by the port that its probe left by. */
        answers[(*answered)++] = (struct mrc_ctl_ep_rsp){.req_id = requests[answer.place].req_id,
                                                         .port = requests[answer.place].req_ev.port,
                                                         .rtt = answer.round_trip_ns};
    }
    return error ? error : *answered < count ? ETIMEDOUT : 0;
}

int mrc_ctl_ep_batch_send_wait(struct mrc_context *context, uint8_t dscp, enum mrc_ctl_ep_op_type type,
                               struct mrc_ctl_ep_req *requests, int count, uint32_t timeout_ns,
                               struct mrc_ctl_ep_rsp *answers, int *answered)
{
    struct call call = {.kind = REQUEST_PROBES, .b = dscp, .c = timeout_ns};
    struct link link;

    if (answered)
        *answered = 0;
    if (!context || !requests || !answers || !answered || count < 1 || count > (int)MAX_PROBES)
        return minus_one_result(EINVAL);
    if (type != MRC_CTL_EP_OP_EV_PROBE) /* The NIC sends the updates itself, when a carrier changes. */
        return minus_one_result(type == MRC_CTL_EP_OP_PORT_STATUS_UPDATE ? ENOTSUP : EINVAL);

    int error = link_open(&link, context->device->description.dev_path);

    if (!error) {
        error = send_and_wait(&link, &call, requests, count, answers, answered);
        link_close(&link);
    }
    return minus_one_result(error);
}
