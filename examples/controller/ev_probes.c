/* Probes paths in one batch. Each is a peer's GID and an EV: an entropy, or an address of SRv6. */
#include "common.h"

#define MOST 64
#define TIMEOUT_NS 2000000

static struct mrc_ctl_ep_req request(int id, const char *peer, const char *ev)
{
    struct mrc_ctl_ep_req made = {
        .req_id = (uint16_t)id, .ev_fmt_mode = MRC_CTL_EV_FMT_MODE_SRV6, .req_ev.port = 1};

    CHECK(!ibv_query_gid(verbs, 1, 0, &made.sgid));
    errno = EINVAL;
    CHECK(inet_pton(AF_INET6, peer, made.dgid.raw) == 1);
    if (inet_pton(AF_INET6, ev, made.req_ev.val) != 1) {
        char *end;

        made.ev_fmt_mode = MRC_CTL_EV_FMT_MODE_STEV;
        made.req_ev = entropy_ev((uint32_t)strtoul(ev, &end, 0), 1);
        CHECK(*ev && !*end);
    }
    return made;
}

int main(int argc, char **argv)
{
    struct mrc_ctl_ep_req requests[MOST];
    struct mrc_ctl_ep_rsp answers[MOST];
    int count = (argc - 2) / 2, answered;

    usage_unless(count >= 1 && count <= MOST && argc % 2 == 0, argv[0], "HOST GID EV [GID EV]...");
    open_host(argv[1]);
    CHECK(device.opt_attr & MRC_CTL_OPT_CAP_EP_OP_EV_PROBE);
    for (int i = 0; i < count; i++)
        requests[i] = request(i + 1, argv[2 + 2 * i], argv[3 + 2 * i]);
    CHECK(!mrc_ctl_ep_batch_send_wait(context, 0, MRC_CTL_EP_OP_EV_PROBE, requests, count, TIMEOUT_NS,
                                      answers, &answered) ||
          errno == ETIMEDOUT);
    for (int i = 0; i < answered; i++)
        printf("probe %d came back on port %d after %u ns\n", answers[i].req_id, answers[i].port,
               answers[i].rtt);
    printf("%d of %d were answered\n", answered, count);
    close_host();
}
