/* The queues of verbs. Programs make them beside MRC's, though no work ever passes through them. */
#pragma once

#include <infiniband/verbs.h>

/* Fills in the calls that verbs.h makes through the context. */
void offer_queues(struct verbs_context *verbs);
