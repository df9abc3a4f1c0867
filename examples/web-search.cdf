# Sizes like those of a web-search cluster: half of the flows are below 75 KB, 30% are above 1 MB and carry
# 95% of the bytes, and the mean is 1.7 MB. The points are ours. They follow those figures of the web-search
# distribution that HPCC's traffic generator uses, and are no measurement.
# bytes    share of flows up to that size
1000       0
8000       0.12
16000      0.19
32000      0.31
75000      0.5
250000     0.61
1000000    0.7
2500000    0.82
6000000    0.92
12000000   0.98
30000000   1
