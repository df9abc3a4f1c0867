/* Protection domains and memory regions. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "device/device.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/* MRC has no Read and no atomics, so allowing them changes nothing. */
#define KNOWN_ACCESS                                                                                         \
    (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC |  \
     IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE)

struct region {
    struct ibv_mr verbs;
    struct mrcnic_region nic;
};

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct device *device = device_of(context);
    LOCK(device);
    uint32_t number = 0;

    if (device->link.ended)
        return null_result(ENODEV);
    while (number < DOMAINS && device->domains[number])
        number++;

    struct domain *domain = number < DOMAINS ? malloc(sizeof *domain) : NULL;

    if (!domain)
        return null_result(ENOMEM);
    *domain = (struct domain){.verbs = {.context = context, .handle = number}};
    device->domains[number] = domain;
    return &domain->verbs;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    struct device *device = device_of(pd->context);
    LOCK(device);
    struct domain *domain = device->domains[pd->handle];

    if (domain->users)
        return errno_result(EBUSY);
    device->domains[pd->handle] = NULL;
    free(domain);
    return 0;
}

/* The server's writes would pass a page's protection, so it is checked here. Returns 0 or an errno. */
static int check_pages(uintptr_t start, uintptr_t end, bool writable)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    uintptr_t low, high;
    char reads, writes;

    if (!maps)
        return errno;
    while (start < end &&
           fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %c%c%*[^\n]", &low, &high, &reads, &writes) == 4)
        if (low <= start && start < high && reads == 'r' && (writes == 'w' || !writable))
            start = high;
    fclose(maps);
    return start < end ? EFAULT : 0;
}

static int check_region(uintptr_t start, size_t length, uint64_t iova, unsigned access)
{
    if (access & ~KNOWN_ACCESS)
        return EOPNOTSUPP;
    if (!length || start + length < start || iova + length < iova)
        return EINVAL;
    if (access & IBV_ACCESS_REMOTE_WRITE && !(access & IBV_ACCESS_LOCAL_WRITE))
        return EINVAL;
    return check_pages(start, start + length, access & IBV_ACCESS_LOCAL_WRITE);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
    struct device *device = device_of(pd->context);
    LOCK(device);
    struct mrcnic_region entry = MRCNIC_REGION_DEFAULTS;
    int error = check_region((uintptr_t)addr, length, iova, access);

    entry.remote_write = (access & IBV_ACCESS_REMOTE_WRITE) != 0;
    entry.pd = (uint8_t)pd->handle;
    entry.start = iova;
    entry.size = length;
    if (error || (error = device_claim(device)) ||
        (error = link_map(&device->link, addr, length, entry.remote_write, &entry.bus_address)))
        return null_result(error);

    struct region *region = malloc(sizeof *region);

    if (region)
        region->nic = entry;
    if (!region || !nic_add_region(&device->nic, &region->nic)) {
        link_unmap(&device->link, entry.bus_address);
        free(region);
        return null_result(ENOMEM);
    }
    region->verbs = (struct ibv_mr){.context = pd->context, .pd = pd, .addr = addr, .length = length};
    region->verbs.handle = region->verbs.lkey = region->verbs.rkey = region->nic.key;
    device->domains[pd->handle]->users++;
    return &region->verbs;
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, iova, (unsigned)access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

/* Once it returns, the NIC cannot touch the memory, not even for a packet that it has accepted. */
int ibv_dereg_mr(struct ibv_mr *mr)
{
    struct region *region = CONTAINER_OF(mr, struct region, verbs);
    struct device *device = device_of(mr->context);
    LOCK(device);

    nic_remove_region(&device->nic, &region->nic);
    link_unmap(&device->link, region->nic.bus_address);
    device->domains[mr->pd->handle]->users--;
    free(region);
    return 0;
}
