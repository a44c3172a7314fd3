"""A schedule for matmul.py. `tvmscript apply --schedule` binds `sch`."""

i, j, k = sch.get_loops(sch.get_sblock("product"))
i_outer, i_inner = sch.split(i, [None, 8])
sch.reorder(k, i_inner, j)
