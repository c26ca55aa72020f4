#!/bin/sh
# A producer and a group consumer on kcat.
set -eu

exit_with_usage() {
  echo 'usage: kcat.sh produce plain|idempotent|transactional none|gzip|snappy|lz4|zstd' \
    '| consume eager|cooperative|static' >&2
  exit 2
}

# Prints a line KEY|VALUE for each order id in the arguments.
print_orders() {
  padding=$(printf '%0200d' 0 | tr 0 x)
  for id in "$@"; do
    printf '%s|{"id":%s,"padding":"%s"}\n' "$id" "$id" "$padding"
  done
}

# Takes the mode and the codec. kcat has one partition and at most one transaction per run.
produce_orders() {
  case $1 in
    plain) setting=enable.idempotence=false ;;
    idempotent) setting=enable.idempotence=true ;;
    transactional) setting=transactional.id=producer ;;
    *) exit_with_usage ;;
  esac
  case $2 in
    none | gzip | snappy | lz4 | zstd) ;;
    *) exit_with_usage ;;
  esac
  set -- -P -b "$KAFKA" -t orders -K '|' -H source=test -X "$setting" -X "compression.codec=$2"
  print_orders 2 4 6 | kcat "$@" -p 0
  print_orders 1 3 5 | kcat "$@" -p 1
}

# Takes the strategy. With -E, kcat continues after a non-fatal error.
consume_orders() {
  case $1 in
    eager) set -- ;;
    cooperative) set -- -X partition.assignment.strategy=cooperative-sticky ;;
    static) set -- -X "group.instance.id=$(uname -n)" ;;
    *) exit_with_usage ;;
  esac
  exec kcat -b "$KAFKA" -G billing -E -u -f 'consumed %k\n' \
    -X auto.offset.reset=earliest -X isolation.level=read_committed "$@" orders
}

case "${1-} $#" in
  'produce 3') produce_orders "$2" "$3" ;;
  'consume 2') consume_orders "$2" ;;
  *) exit_with_usage ;;
esac
