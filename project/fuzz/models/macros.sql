MODEL (name a.m); @DEF(l, [1, 'b']); @DEF(f, (x, y) -> x + @y);
SELECT @EACH(@l, x -> x::INT AS c_@x), @REDUCE(@FILTER([1, 2], n -> n > 1), (a, b) -> @f(a, b)), @SQL('@{l}'), @'@l'
FROM t LEFT @JOIN(FALSE) u ON TRUE @WHERE(@VAR('v', 1) = 1) d > @start_dt @LIMIT(TRUE) 1
