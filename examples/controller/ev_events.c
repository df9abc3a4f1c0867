/* Prints each EV of a profile that is given up or comes back. */
#include <poll.h>

#include "common.h"

static void print_events(struct mrc_cq *cq)
{
    struct mrc_ctl_ev_event events[4];

    for (int count; (count = mrc_ctl_poll_ev_event(cq, LENGTH(events), events));) {
        CHECK(count > 0);
        for (int i = 0; i < count; i++) {
            if (events[i].drop_count)
                printf("%u events were dropped\n", events[i].drop_count);
            print_ev(events[i].profile_id, &events[i].ev, events[i].state);
        }
    }
}

int main(int argc, char **argv)
{
    usage_unless(argc == 3, argv[0], "HOST PROFILE");
    open_host(argv[1]);

    struct mrc_ctl_ev_profile_attr attr = {.ev_event_mask = MRC_CTL_EV_GOOD | MRC_CTL_EV_ASSUMED_BAD};
    struct pollfd awaited[] = {{.events = POLLIN}, {.fd = fileno(stdin), .events = POLLIN}};
    struct mrc_comp_channel *channel;
    struct mrc_cq *cq;
    void *cq_context;

    CHECK(device.opt_attr & MRC_CTL_OPT_CAP_EV_EVENT);
    CHECK(!mrc_create_comp_channel(context, &channel) && !mrc_get_comp_channel_fd(channel, &awaited[0].fd));
    CHECK(cq = mrc_ctl_create_ev_event_cq(context, 128, NULL, channel, 0));
    CHECK(!mrc_ctl_modify_ev_profile(context, strtoull(argv[2], NULL, 0), &attr,
                                     MRC_CTL_EV_PROFILE_EVENT_MASK));
    puts("Watching. Press Enter to stop.");
    while (!awaited[1].revents) {
        CHECK(!mrc_req_notify_cq(cq, 0) && poll(awaited, LENGTH(awaited), -1) > 0);
        if (awaited[0].revents) {
            CHECK(!mrc_get_cq_event(channel, &cq, &cq_context));
            mrc_ack_cq_events(cq, 1);
        }
        print_events(cq);
    }
    CHECK(!mrc_destroy_cq(cq) && !mrc_destroy_comp_channel(channel));
    close_host();
}
