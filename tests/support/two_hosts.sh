#!/usr/bin/env bash
# usage: unshare --map-root-user --net --uts --pid --kill-child --mount-proc two_hosts.sh COMMAND...
# Runs COMMAND under mpirun as one rank on node-a and two on node-b, which are network namespaces. node-a's first
# address is a docker0 that leads nowhere, and neither name resolves.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

if [[ $1 == node-b ]]; then  # mpirun calls this script in place of ssh.
  shift
  exec nsenter --target "$NODE_B" --net --uts sh -c "$*"
fi
[[ $$ == 1 ]] || { echo "run this under unshare, as it changes the host's name and network" >&2; exit 2; }

exec 3< <(exec unshare --net --uts sh -c 'hostname node-b; echo $$; exec sleep infinity')
read -r -u 3 NODE_B
export NODE_B
hostname node-a

ip -batch - <<END
link set lo up
link add docker0 type bridge
address add 172.17.0.1/16 dev docker0
link set docker0 up
link add wire type veth peer name wire netns $NODE_B
address add 10.0.0.1/24 dev wire
link set wire up
END
nsenter --target "$NODE_B" --net ip -batch - <<END
link set lo up
address add 10.0.0.2/24 dev wire
link set wire up
route add 172.17.0.0/16 via 10.0.0.99
END

mpirun --allow-run-as-root --bind-to none --host node-a:1,node-b:2 --mca plm_rsh_agent "$0" \
  --mca oob_tcp_if_include wire --mca btl_tcp_if_include wire --mca if_base_do_not_resolve 1 -np 3 "$@"
