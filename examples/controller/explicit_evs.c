/* Makes EV profile 1 from a list, and then denies some of its EVs and replaces others. */
#include "common.h"

enum { PROFILE = 1, FORMAT = 13, SRV6_FORMAT, SRH_FORMAT };

/* The number is in both fields. The EVs take the ports in turn. */
static struct mrc_ctl_ev nth(uint32_t number, uint32_t shift)
{
    uint32_t ports = (uint32_t)__builtin_popcount(device.phy_port_mask);

    return entropy_ev((number + shift) * 0x10001u, (int)(1 + number % ports));
}

int main(int argc, char **argv)
{
    usage_unless(argc == 2, argv[0], "HOST");
    open_host(argv[1]);

    struct mrc_ctl_ev_fmt_field halves[] = {{16}, {16}};
    uint32_t count = device.ev.ev_max_count_profile / device.ev.ev_count_align * device.ev.ev_count_align;

    make_format(FORMAT, MRC_CTL_EV_FMT_MODE_STEV, halves, LENGTH(halves));
    make_srv6_formats(SRV6_FORMAT, SRH_FORMAT);
    make_profile(PROFILE, FORMAT, count, NULL, 0);
    for (uint32_t i = 0; i < count; i++) {
        struct mrc_ctl_ev_op_entry entry = {MRC_CTL_EV_UNPOPULATED, nth(i, 0), MRC_CTL_EV_GOOD, 0};

        CHECK(!change_evs(PROFILE, MRC_CTL_EV_OP_REPLACE_EV, &entry, 1));
    }
    move_profile(PROFILE, MRC_CTL_PROFILE_ONLINE);

    /* The second quarter is denied, and the third gets other values. */
    CHECK(device.opt_attr & MRC_CTL_OPT_CAP_EV_PROFILE_MODIFY_ONLINE);
    for (uint32_t i = count / 4; i < count / 2; i++) {
        struct mrc_ctl_ev_op_entry denied = {.ev = nth(i, 0), .state = MRC_CTL_EV_DENIED};
        struct mrc_ctl_ev_op_entry moved = {nth(i + count / 4, 0), nth(i + count / 4, count), MRC_CTL_EV_GOOD,
                                            0};

        CHECK(!change_evs(PROFILE, MRC_CTL_EV_OP_MODIFY_EV_STATE, &denied, 1));
        CHECK(!change_evs(PROFILE, MRC_CTL_EV_OP_REPLACE_EV, &moved, 1));
    }
    print_profile(PROFILE);

    await_enter();
    remove_profile(PROFILE);
    for (int format = FORMAT; format <= SRH_FORMAT; format++)
        remove_format(format);
    close_host();
}
