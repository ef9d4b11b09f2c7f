#!/bin/sh
# Installed as /usr/local/bin/edgegait. Under sudo, a command acts as the node does: with its user,
# config and kernels. So root leaves no files that the node cannot open, and loads none that it wrote.
program=/opt/edgegait/current/bin/edgegait

command_in() {
    while :; do
        case ${1-} in
        --config=* | --set=*) shift ;;
        --config | --set) shift $(($# > 1 ? 2 : 1)) ;;
        *) command=${1-} && return ;;
        esac
    done
}
command_in "$@"

case "$(id -u):$command" in
[!0]* | 0:fleet | 0:prepare | 0:provision) exec "$program" "$@" ;;
esac

as_node() {
    EDGEGAIT_CONFIG=${EDGEGAIT_CONFIG:-/etc/edgegait/edgegait.toml} EDGEGAIT_CACHE=/var/cache/edgegait \
        XDG_CACHE_HOME=/var/cache/edgegait HOME=/var/lib/edgegait \
        setpriv --reuid=edgegait --regid=edgegait --init-groups "$program" "$@"
}

# A camera serves one program at a time, and a small board has memory for one node.
if [ "$command" = doctor ] && systemctl show --value --property=ActiveState edgegait | grep -q '^activ'; then
    echo "The node is paused until the checks are done." >&2
    trap 'systemctl start --no-block edgegait' EXIT
    trap 'exit 1' HUP INT TERM PIPE
    systemctl stop edgegait
fi
as_node "$@"
