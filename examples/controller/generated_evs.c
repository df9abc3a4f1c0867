/* Generates EV profile 1 from three hop fields, and profile 2 from a stack of uSIDs. */
#include "common.h"

enum { PROFILE = 1, SRV6_PROFILE, FORMAT = 13, SRV6_FORMAT, SRH_FORMAT };

#define LOCATOR 0xFCBBBB00u
/* Of the 256 that the first tier's field can name. */
#define FIRST_TIER_LINKS 180

static void deny_absent_links(void)
{
    int count, denied = 0;
    struct mrc_ctl_ev_op_entry *entries = query_evs(PROFILE, &count);

    for (int i = 0; i < count; i++) {
        if ((entropy_of(&entries[i].ev) & 0xFF) >= FIRST_TIER_LINKS) {
            entries[denied] = entries[i];
            entries[denied++].state = MRC_CTL_EV_DENIED;
        }
    }
    CHECK(!change_evs(PROFILE, MRC_CTL_EV_OP_MODIFY_EV_STATE, entries, denied));
    free(entries);
}

static void print_fields(uint64_t id)
{
    struct mrc_ctl_ev_field fields[16];
    struct mrc_ctl_ev_profile_attr attr = {
        .ev_fields_op = {MRC_CTL_EV_FIELDS_OP_QUERY_FIELDS, fields, LENGTH(fields)}};

    CHECK(!mrc_ctl_query_ev_profile(context, id, &attr, MRC_CTL_EV_PROFILE_EV_FIELDS_OP));
    for (int i = 0; i < attr.ev_fields_op.field_count; i++)
        printf("field of %u bits: %#x, with %u to %u under %#x\n", fields[i].width, fields[i].init_val,
               fields[i].min_val, fields[i].max_val, fields[i].mask);
}

int main(int argc, char **argv)
{
    usage_unless(argc == 2, argv[0], "HOST");
    open_host(argv[1]);

    /* Each field has a width, a first value, a range and a mask. */
    struct mrc_ctl_ev_fmt_field widths[] = {{8}, {4}, {4}};
    struct mrc_ctl_ev_field hops[] = {{8, 0, 0, 255, 0xFF}, {4, 0, 0, 15, 0xF}, {4, 0, 0, 15, 0xF}};
    struct mrc_ctl_ev_field stack[5] = {{32, LOCATOR, 0, 0, 0}};
    uint32_t count = device.ev.ev_max_count_profile / device.ev.ev_count_align * device.ev.ev_count_align;

    make_format(FORMAT, MRC_CTL_EV_FMT_MODE_STEV, widths, LENGTH(widths));
    make_profile(PROFILE, FORMAT, count, hops, LENGTH(hops));
    move_profile(PROFILE, MRC_CTL_PROFILE_ONLINE);
    deny_absent_links();

    /* A uSID's upper byte is its tier, and the lower one is generated. */
    for (uint32_t tier = 1; tier < LENGTH(stack); tier++)
        stack[tier] = (struct mrc_ctl_ev_field){16, tier << 8, 0, 255, 0xFF};
    make_srv6_formats(SRV6_FORMAT, SRH_FORMAT);
    make_profile(SRV6_PROFILE, SRV6_FORMAT, count, stack, LENGTH(stack));
    move_profile(SRV6_PROFILE, MRC_CTL_PROFILE_ONLINE);

    for (int id = PROFILE; id <= SRV6_PROFILE; id++) {
        print_fields(id);
        print_profile(id);
    }
    await_enter();
    remove_profile(PROFILE);
    remove_profile(SRV6_PROFILE);
    for (int format = FORMAT; format <= SRH_FORMAT; format++)
        remove_format(format);
    close_host();
}
