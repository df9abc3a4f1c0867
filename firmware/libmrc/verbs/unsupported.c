/* The verbs of other transports, so that a program that has code for those as well can be loaded.
 * None looks at its arguments, so this file does without verbs.h and their prototypes.
 */
#include <errno.h>
#include <stddef.h>

#define UNSUPPORTED(type, name, result)                                                                      \
    type name(void)                                                                                          \
    {                                                                                                        \
        errno = EOPNOTSUPP;                                                                                  \
        return result;                                                                                       \
    }

UNSUPPORTED(void *, ibv_create_ah, NULL)
UNSUPPORTED(void *, ibv_create_comp_channel, NULL)
UNSUPPORTED(void *, ibv_create_qp, NULL)
UNSUPPORTED(void *, ibv_create_srq, NULL)
UNSUPPORTED(void *, ibv_reg_dmabuf_mr, NULL)
UNSUPPORTED(int, ibv_destroy_ah, EOPNOTSUPP)
UNSUPPORTED(int, ibv_destroy_comp_channel, EOPNOTSUPP)
UNSUPPORTED(int, ibv_destroy_qp, EOPNOTSUPP)
UNSUPPORTED(int, ibv_destroy_srq, EOPNOTSUPP)
UNSUPPORTED(int, ibv_modify_qp, EOPNOTSUPP)
UNSUPPORTED(int, ibv_query_qp, EOPNOTSUPP)
UNSUPPORTED(int, ibv_query_ece, EOPNOTSUPP)
UNSUPPORTED(int, ibv_set_ece, EOPNOTSUPP)
UNSUPPORTED(int, ibv_read_sysfs_file, -1)
UNSUPPORTED(int, ibv_get_cq_event, -1)
UNSUPPORTED(int, ibv_rereg_mr, -1)
UNSUPPORTED(void, ibv_ack_cq_events, )
