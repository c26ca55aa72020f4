-- Logic.
SELECT NULL AND false, NULL AND true, NULL OR true, NULL OR false, NOT NULL::bool, NULL = NULL, NULL IS NULL, 1 IS NOT NULL
SELECT NULL IS TRUE, NULL IS NOT FALSE, NULL::bool IS UNKNOWN, false IS FALSE, 1 IS DISTINCT FROM NULL, NULL IS NOT DISTINCT FROM NULL
SELECT 1 IS DISTINCT FROM 2 AND false, NOT 1 = 2 AND 2 BETWEEN 1 AND 3, 1 < 2 IS TRUE, 2 NOT BETWEEN NULL AND 1, 1 + 2 * 3 - 4 % 3, -2 * -3
SELECT CASE WHEN NULL THEN 1 WHEN true THEN 2.5 END, CASE 2 WHEN 1 THEN 'a' ELSE 'b' END, CASE WHEN false THEN 1 / 0 END
SELECT coalesce(NULL, 2, 1 / 0), nullif(1, 1), nullif('a', 'b'), greatest(1, NULL, 2.5), least('b', 'a'), greatest(NULL, NULL)
SELECT 'yes'::bool, ' OFF '::boolean, 't'::bool::int, 2::bool, true::text, true > false
SELECT 'o'::bool
SELECT 1 WHERE 1
SELECT CASE WHEN true THEN 1 ELSE 'a'::text END
SELECT 1 = 'a'
SELECT 1 = 'a'::text
SELECT 'a'::text + 1
SELECT now()::int

-- Integers.
SELECT 7 / 2, -7 / 2, -7 % 3, 2147483647::bigint + 1, -2147483648, 9223372036854775808, abs(-3), mod(7, -2), 6 & 3, 6 | 3, 1 << 4, ' +12 '::int
SELECT 2147483647 + 1
SELECT 32767::smallint + 1::smallint
SELECT 32767::smallint + 1
SELECT 9223372036854775807 * 2
SELECT -9223372036854775808 / -1
SELECT -(-2147483648)
SELECT 1 / 0
SELECT 1 % 0
SELECT '1.5'::int
SELECT '99999999999999999999'::bigint
SELECT 40000::smallint
SELECT 2.5::int, 3.5::int, -2.5::int, 2.5::float8::int, 3.5::float8::int, CAST('7' AS bigint)

-- Numerics and floats.
SELECT 1.10 + 2.205, 1.10 - 1.1, 1.10 * 1.0, 0.0 * 5.00, 7.5 % 2, -7.55 % 2, 1e3, 1.5e-3, .5, 1.0 = 1.00, 1 < 1.5, -0.0
SELECT 1 / 3.0, 10 / 4.0, 2.00 / 3, 100000 / 3.0, 0.001 / 7, 12345678.9 / 0.003, 0 / 5.0, -1 / 7.0, 1.000000000000000000000 / 3, 9999 / 10000.0
SELECT round(2.5), round(-2.5), round(1.2345, 2), round(1250, -2), round(1.5, 3), trunc(-1.99), trunc(1.99, 1), floor(-1.5), ceil(1.01), abs(-1.50), sign(-2.0)
SELECT 1.005::numeric(5, 2), 12::numeric(4, 2), '0.001'::numeric(2, 2), 123456789012345678901234567890.123 * 1000, 99.5::numeric(3)
SELECT 99.995::numeric(4, 2)
SELECT 1.0 / 0
SELECT 'abc'::numeric
SELECT '1_000'::numeric
SELECT 1e1000000
SELECT power(2, 10), 2 ^ 3, 0.1::float8 + 0.2, 1e15::float8, 1e14::float8, 0.00001::float8, 1::float8 / 3, round(2.5::float8), round(7), floor(7 / 2), 0.1::float8::numeric, 'Infinity'::float8
SELECT 1e308::float8 * 10
SELECT random() BETWEEN 0 AND 1, random() <> random()

-- Text.
SELECT 'a' || 1 || true || 1.50, 1 || 'a', 'a' || NULL, concat('a', NULL, 1, true), concat_ws('-', 'a', NULL, 2), 'it''s', E'a\tb\\', $x$'$x$
SELECT length('héllo'), octet_length('héllo'), upper('éß'), lower('ÉA'), 'B' < 'a', 'a' < 'ab', 'abcd'::varchar(2), 'a'::char(3), 'a  '::char(3) = 'a', length('a'::char(3)), 'ab'::char
SELECT substring('hello' FROM 2 FOR 3), substr('hello', 0, 3), substring('hello' FOR 2), substr('hello', 9), left('hello', -1), right('hello', 2), right('hello', -4), left('hi', 9)
SELECT substr('hello', 1, -1)
SELECT trim('  a '), trim(LEADING 'x' FROM 'xxax'), rtrim('axy', 'yx'), ltrim(' a '), btrim('-a-', '-'), position('l' IN 'héllo'), strpos('a', 'b'), replace('aXbX', 'X', '--')
SELECT split_part('a:b:c', ':', 2), split_part('a:b', ':', -1), split_part('a', ':', 3), lpad('7', 3, '0'), rpad('abc', 2), lpad('a', 4, 'xy'), repeat('ab', 2), starts_with('abc', 'ab'), md5('a')
SELECT 'abc' LIKE 'a%', 'abc' LIKE '_b', 'a%c' LIKE 'a\%c', 'ABC' ILIKE '%b%', 'abc' NOT LIKE '%c', 'a_' LIKE 'a#_' ESCAPE '#', 'aXbXc' LIKE '%X_', '' LIKE '%', NULL LIKE 'a', 'abc' ~~ 'a_c'
SELECT 'EUR' ~ '^[A-Z]{3}$', 'a@b' ~* '^[^@]+@B$', 'abc' !~ '\d+', 'ab' ~ '(a|c)b?'

-- Uuids and bytes.
SELECT 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid, '{a0eebc999c0b4ef8bb6d6bb9bd380a11}'::uuid::text, gen_random_uuid() <> gen_random_uuid(), substr(gen_random_uuid()::text, 15, 1)
SELECT 'a0eebc99'::uuid
SELECT '\xDEAD'::bytea, 'a\\b\001'::bytea, length('\x0001'::bytea), '\x01'::bytea || '\x02', encode('hi', 'base64'), encode('hi', 'hex'), decode('aGk=', 'base64'), convert_from('\xc3a9', 'UTF8'), convert_to('é', 'utf8')
SELECT '\xZZ'::bytea
SELECT convert_from('\xff', 'UTF8')

-- Times.
SELECT '2024-02-29 12:00:00.120+02'::timestamptz, '2024-02-29T23:59:59Z'::timestamptz, timestamp '2024-01-01 01:02+05:30', '2024-01-01 01:02-0530'::timestamptz, date '2024-3-1', 'epoch'::timestamptz
SELECT '2024-01-01 00:00:00.5555'::timestamp(3), '1999-12-31 23:59:59.5'::timestamp(0), 'infinity'::timestamptz > now(), '-infinity'::timestamp, 'infinity'::date, 'infinity'::timestamptz + '1 day', '2024-01-01 24:00'::timestamp
SELECT '2023-02-29'::date
SELECT 'soon'::timestamptz
SELECT timestamptz '2024-01-31 10:00' + interval '1 month', timestamp '2024-03-31' - interval '1 mon 1 day 1 s', date '2024-01-01' + 31, date '2024-03-01' - date '2024-02-01', date '2024-01-01' + interval '1 h'
SELECT timestamp '2024-03-01 06:00' - '2024-01-01 12:00', timestamp '2024-01-01' - '2024-01-02 01:00', timestamp '2024-01-01' = timestamptz '2024-01-01 00:00+00', date '2024-01-01' < timestamptz '2024-01-01 00:01'
SELECT interval '1 year 14 months 3 days 04:05:06.7', interval '90', interval '1.5 hours', '1.5 days'::interval, '1.5 months'::interval, '-1 day +2 hours'::interval, '1 day -00:00:01'::interval, '3 mins ago'::interval, '1d2h'::interval, interval '0 s', interval '5' minute, '2 weeks 500ms'::interval, '100:00'::interval
SELECT interval '1 s' * power(2, 3), 2.5 * interval '1 day', interval '1 month' / 4, -interval '1 h', interval '1 day' = interval '24 hours', interval '1 mon' > '29 days', (3 || ' seconds')::interval, interval '1 h' + '30 min', least(interval '1 h', '10 min')
SELECT make_interval(secs => 1.5), make_interval(days => 2, mins => 3), make_interval(1, 2, 1)
SELECT 'soon'::interval
SELECT date_trunc('hour', timestamptz '2024-05-15 10:20:30'), date_trunc('week', timestamp '2024-05-15 10:20'), date_trunc('month', date '2024-05-15'), date_trunc('quarter', timestamp '2024-05-15'), date(timestamp '2024-05-15 23:00')
SELECT extract(epoch FROM timestamptz '2024-01-01 00:00:01.5'), extract(epoch FROM interval '1 year 1 day 1.5 s'), extract(year FROM date '2024-05-15'), extract(dow FROM date '2024-05-12'), extract(second FROM timestamp '2024-01-01 00:01:02.5'), extract(minute FROM interval '90 min'), date_part('epoch', interval '2 s'), extract(milliseconds FROM interval '1.5 s')
SELECT to_timestamp(1704067200.25), timestamptz '2024-01-01 12:00+01' AT TIME ZONE 'UTC', timezone('utc', timestamp '2024-01-01'), current_date = now()::date, localtimestamp = now(), now() - now(), now() - interval '1 h' < now(), isfinite(now())

-- JSON.
SELECT '{"b": 1.50, "aa": [1, null, "x\n"], "b": 2e2, "c": {}}'::jsonb, '{"b": 1.50,  "b" : 2}'::json, '12345678901234567890.10'::jsonb, '"é"'::jsonb
SELECT '{"a":'::jsonb
SELECT '{a: 1}'::json
SELECT '"\u0000"'::jsonb
SELECT '{}'::json = '{}'::json
SELECT j -> 'a', j ->> 'a', j -> 'b' -> 1, j -> 'b' ->> -1, j -> 'n', j ->> 'n', j -> 'z', j #> '{b,0}', j #>> '{o,k}', j -> 0, j ->> 'o' FROM (SELECT '{"a": "x", "b": [1, 2.0], "n": null, "o": {"k": true}}'::jsonb AS j) x
SELECT j -> 'a', j ->> 'a', j -> 'b', j -> 'b' ->> 1, j ->> 'n', j #>> '{b,0}' FROM (SELECT '{"a": "x\ty", "b": [1,  2.0], "n": null}'::json AS j) x
SELECT ('{"n": "12"}'::jsonb ->> 'n')::int + 1, ('{"n": 1.5}'::jsonb -> 'n')::numeric, 'true'::jsonb::bool, '{"a": 1}'::jsonb ->> 'a' = '1', '{"a": "x"}'::jsonb ->> 'a' || 'y', '{"a":1}'::json::jsonb, '{"a":1}'::jsonb::json
SELECT '"1"'::jsonb::int
SELECT '{"a": {"b": [1, 2]}, "c": 1}'::jsonb @> '{"a": {"b": [2]}}', '[1, [2]]'::jsonb @> '2', '[1]'::jsonb @> '1', '{"a": [1]}'::jsonb @> '{"a": 1}', '{}'::jsonb <@ '{"a": 1}', '{"a": 1}'::jsonb ? 'a', '["a"]'::jsonb ? 'a', '{"a": 1}'::jsonb ?| ARRAY['b', 'a'], '{"a": 1}'::jsonb ?& '{a,b}', '1.0'::jsonb = '1'
SELECT '{"a": 1, "b": 2}'::jsonb || '{"b": 3}', '[1]'::jsonb || '2', '{"a": 1, "b": 2}'::jsonb - 'a', '[1, 2, 3]'::jsonb - -1, '{"a": 1, "b": 2}'::jsonb - ARRAY['a', 'b'], '{"a": [1, 2]}'::jsonb #- '{a,0}'
SELECT jsonb_set('{"a": {"b": 1}}', '{a,c}', '2'), jsonb_set('{"a": 1}', '{x,y}', '2'), jsonb_set('[1]', '{5}', '2'), jsonb_set('{"a": 1}', '{b}', '2', false), jsonb_set('[1, 2]', '{-2}', '"x"'), jsonb_strip_nulls('{"a": null, "b": [null]}')
SELECT jsonb_build_object('id', 1, 'at', timestamptz '2024-01-01 12:00', 'n', NULL, 'list', ARRAY[1, 2], 'o', '{"a":1}'::json), json_build_object('a', 1.50, 2, 'x'), jsonb_build_array(1, 'a', true), json_build_array(1, 'a'), jsonb_build_object()
SELECT to_jsonb('a'::text), to_json(1.50), to_jsonb(date '2024-01-01'), to_json(ARRAY['a', NULL]), to_jsonb(interval '1 h'), jsonb_typeof('[]'), json_typeof('1'), jsonb_array_length('[1, 2]'), jsonb_extract_path_text('{"a": {"b": 1}}', 'a', 'b')
SELECT jsonb_build_object('a')
SELECT jsonb_array_length('{}')
SELECT value, e ->> 'id' FROM jsonb_array_elements('[{"id": 1}, 2]') e
SELECT jsonb_array_elements_text('["a", null]'), jsonb_object_keys('{"bb": 1, "c": 2}')
SELECT j FROM unnest(ARRAY['{"a": 1}', '[1]', 'true', '2', '"s"', 'null']::jsonb[]) j ORDER BY j

-- Arrays.
SELECT ARRAY[1, 2.5], ARRAY['a b', '', 'NULL', NULL, 'q"\'], '{ a , "b,c" ,null}'::text[], ARRAY[]::int[], '{t,f}'::bool[], ARRAY['1']::int[], ARRAY[date '2024-01-01']::timestamp[], ARRAY[1, 2]::text
SELECT (ARRAY[5, 6])[2], (ARRAY[5])[0], cardinality('{}'::int[]), array_length('{}'::int[], 1), array_length(ARRAY[1, 2], 1), ARRAY[1] || 2, 0 || ARRAY[1], ARRAY[1] || ARRAY[2.5], ARRAY['a'] || '{b}', ARRAY['a'] || 'b'::text, NULL::int[] || 1
SELECT array_append(ARRAY[1], NULL), array_remove(ARRAY[1, 2, 1], 1), array_position(ARRAY['a', 'b'], 'b'), ARRAY[1, 2] @> ARRAY[2], ARRAY[1] <@ '{}', ARRAY[1, 2] && '{2,3}', ARRAY[1, 2] < ARRAY[1, 3], ARRAY[1, NULL] = ARRAY[1, NULL], array_to_string(ARRAY[1, NULL, 2], '-'), string_to_array('a,,b', ',')
SELECT '{1,'::int[]
SELECT '{1,}'::int[]
SELECT '{a}'::int[]
SELECT ARRAY[]
SELECT ROW(1, 'a b', NULL, ''), '42'::xid8 > '7'::xid8, '10:20:10,14'::pg_snapshot, pg_snapshot_xmax('10:20:'), pg_visible_in_snapshot('14', '10:20:14')

-- Spellings that are easily misread.
SELECT 1>=-1, 1<>-1, '[1, 2]'::jsonb->-1, 2*-3, (-2)^2, 1 ISNULL, NULL NOTNULL, 1::smallint << 15, lower('İΣ'), 1::"int4", 2::pg_catalog.int8
SELECT 1 = 1 = true
SELECT 1 == 1
SELECT power(2.0, 3), 1.5 ^ 2, sqrt(16), exp(0), current_timestamp(0) = now()::timestamptz(0), EXISTS (SELECT 1 / 0)
SELECT ARRAY['a']::varchar[] && ARRAY['a']
SELECT 1 ORDER BY -1
SELECT generate_series(1, 3) FETCH FIRST ROW ONLY
