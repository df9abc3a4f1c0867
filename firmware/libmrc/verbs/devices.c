/* Finding, opening and describing devices. Each is a socket in the folder that MRCNIC_DEVICES names. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/device.h"
#include "queues.h"

#undef ibv_query_port

#define PHYSICAL_STATE_DISABLED 3
#define PHYSICAL_STATE_LINK_UP 5
#define SYSFS_GID_TYPE_ROCE_V2 1
#define LOCAL_GUID_BASE 0x0200000000000000u

/* A host takes one program, so all who open it in this process share one context. */
static struct device *open_devices;
static pthread_mutex_t open_devices_lock = PTHREAD_MUTEX_INITIALIZER;

static int is_host_socket(const struct dirent *entry)
{
    int end = 0;

    sscanf(entry->d_name, "host%*9[0-9].sock%n", &end);
    return end && !entry->d_name[end];
}

static void describe(struct ibv_device *device, const char *folder, const char *file)
{
    device->node_type = IBV_NODE_CA;
    device->transport_type = IBV_TRANSPORT_IB;
    snprintf(device->name, sizeof device->name, "%.*s", (int)strcspn(file, "."), file);
    strcpy(device->dev_name, device->name);
    /* A path that does not fit is left empty, for a part of it might name something else. */
    if (snprintf(device->dev_path, sizeof device->dev_path, "%s/%s", folder, file) >=
        (int)sizeof device->dev_path)
        device->dev_path[0] = '\0';
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
    const char *folder = secure_getenv("MRCNIC_DEVICES");
    struct dirent **entries = NULL;
    int found = folder ? scandir(folder, &entries, is_host_socket, versionsort) : 0;
    size_t count = found > 0 ? (size_t)found : 0;
    /* One block: the pointers, a null, and the devices. */
    struct ibv_device **list = calloc(count + 1, sizeof *list + sizeof **list);

    for (size_t i = 0; i < count; i++) {
        if (list) {
            list[i] = (struct ibv_device *)&list[count + 1] + i;
            describe(list[i], folder, entries[i]->d_name);
        }
        free(entries[i]);
    }
    free(entries);
    if (num_devices)
        *num_devices = list ? (int)count : 0;
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    free(list);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
    return device->name;
}

__be64 ibv_get_device_guid(struct ibv_device *device)
{
    return htobe64(LOCAL_GUID_BASE + 1 + strtoul(device->name + strlen("host"), NULL, 10));
}

struct ibv_context *ibv_open_device(struct ibv_device *description)
{
    pthread_mutex_lock(&open_devices_lock);

    struct device *device = open_devices;

    while (device && strcmp(device->description.dev_path, description->dev_path))
        device = device->next;
    if (!device && (device = device_open(description))) {
        offer_queues(&device->verbs);
        device->next = open_devices;
        open_devices = device;
    }
    if (device)
        device->opened++;
    pthread_mutex_unlock(&open_devices_lock);
    return device ? &device->verbs.context : NULL;
}

int ibv_close_device(struct ibv_context *context)
{
    struct device *device = device_of(context);

    pthread_mutex_lock(&open_devices_lock);
    if (!--device->opened) {
        struct device **place = &open_devices;

        while (*place != device)
            place = &(*place)->next;
        *place = device->next;
        device_close(device);
    }
    pthread_mutex_unlock(&open_devices_lock);
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
    const struct mrcnic_identity *sizes = &device_of(context)->nic.identity;

    *attr = (struct ibv_device_attr){
        .fw_ver = "mrcnic",
        .node_guid = ibv_get_device_guid(context->device),
        .sys_image_guid = ibv_get_device_guid(context->device),
        .max_mr_size = UINT64_C(1) << (sizes->address_bits - 2),
        .page_size_cap = ~UINT64_C(0xFFF),
        .max_qp = 1 << sizes->qps_log,
        .max_qp_wr = MAX_WORK_REQUESTS,
        .max_sge = 1,
        .max_cq = (1 << sizes->cqs_log) - 1, /* One holds the events. */
        .max_cqe = MRCNIC_MAX_RING_ENTRIES,
        .max_mr = 1 << sizes->regions_log,
        .max_pd = DOMAINS,
        .max_pkeys = 1,
        .phys_port_cnt = 1,
    };
    return 0;
}

/* Verbs has codes for a number of lanes and for their speed. These take the pair that comes nearest. */
static void describe_rate(struct ibv_port_attr *attr, uint64_t mbps)
{
    static const struct {
        uint8_t code;
        int64_t value;
    } widths[] = {{2, 4}, {1, 1}, {16, 2}, {4, 8}, {8, 12}},
      speeds[] = {{1, 2500}, {2, 5000}, {4, 10000}, {16, 14000}, {32, 25000}, {64, 50000}, {128, 100000}};
    int64_t nearest = INT64_MAX;

    for (size_t width = 0; width < sizeof widths / sizeof *widths; width++) {
        for (size_t speed = 0; speed < sizeof speeds / sizeof *speeds; speed++) {
            int64_t distance = llabs(widths[width].value * speeds[speed].value - (int64_t)mbps);

            if (distance < nearest) {
                nearest = distance;
                attr->active_width = widths[width].code;
                attr->active_speed = speeds[speed].code;
            }
        }
    }
}

/* verbs.h calls this from an inline function, and promises only the members up to `link_layer`. */
int ibv_query_port(struct ibv_context *context, uint8_t port_num, struct _compat_ibv_port_attr *port_attr)
{
    struct device *device = device_of(context);
    LOCK(device);
    bool up = nic_ports_up(&device->nic) != 0;
    enum ibv_mtu mtu = IBV_MTU_256 + device->link.defaults.pmtu_log;
    struct ibv_port_attr attr = {
        .state = up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
        .max_mtu = mtu,
        .active_mtu = mtu,
        .gid_tbl_len = GID_ENTRIES,
        .max_msg_sz = MRCNIC_MAX_MESSAGE_BYTES,
        .pkey_tbl_len = 1,
        .phys_state = up ? PHYSICAL_STATE_LINK_UP : PHYSICAL_STATE_DISABLED,
        .link_layer = IBV_LINK_LAYER_ETHERNET,
    };

    if (port_num != PORT_NUMBER || device->link.ended)
        return errno_result(device->link.ended ? ENODEV : EINVAL);
    describe_rate(&attr, device->link.mbps);
    memcpy(port_attr, &attr, offsetof(struct ibv_port_attr, link_layer) + sizeof attr.link_layer);
    return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
    if (port_num != PORT_NUMBER || index < 0 || index >= GID_ENTRIES)
        return minus_one_result(EINVAL);
    memcpy(gid->raw, device_of(context)->link.gid, GID_SIZE);
    return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
                      struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
    if (flags || entry_size < sizeof *entry || port_num != PORT_NUMBER || gid_index >= GID_ENTRIES)
        return errno_result(EINVAL);
    *entry = (struct ibv_gid_entry){.gid_index = gid_index, .port_num = port_num};
    entry->gid_type = IBV_GID_TYPE_ROCE_V2;
    return ibv_query_gid(context, PORT_NUMBER, (int)gid_index, &entry->gid);
}

int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned index, int *type)
{
    *type = SYSFS_GID_TYPE_ROCE_V2;
    return ibv_query_gid(context, port_num, (int)index, &(union ibv_gid){0});
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    if (port_num != PORT_NUMBER || index)
        return minus_one_result(EINVAL);
    *pkey = htobe16(device_of(context)->link.defaults.pkey);
    return 0;
}

/* Nothing is pinned, so a fork moves no registered page away from the NIC. */
int ibv_fork_init(void)
{
    return 0;
}
