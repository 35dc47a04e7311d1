#!/bin/sh
# Stands in for sshpass where that is not installed, as far as Ansible uses it: sshpass -dFD [-P PROMPT] PROGRAM...
#
# ssh calls this file again, as its SSH_ASKPASS, with each question. As with sshpass, the exit code is 5 for a wrong
# password, which keeps Ansible from trying it again, and 6 for an unknown host key.
case $1 in
-d[0-9]*) ;;
*)
    [ -n "$TROUPE_SSHPASS_STATE" ] || { echo "sshpass is not installed, and its stand-in takes only -d" >&2 && exit 1; }
    case $1 in
    *"authenticity of host"* | *"continue connecting"*) code=6 ;;
    *"$TROUPE_SSHPASS_PROMPT"*)
        if [ ! -e "$TROUPE_SSHPASS_STATE" ]; then
            echo >"$TROUPE_SSHPASS_STATE"
            printf '%s\n' "$TROUPE_SSHPASS_PASSWORD"
            exit 0
        fi
        code=5
        ;;
    *) exit 1 ;;
    esac
    # Without an answer, ssh would try an empty password, which counts towards locking the account.
    echo $code >"$TROUPE_SSHPASS_STATE"
    kill $PPID
    exit 1
    ;;
esac

[ $# -gt 1 ] && IFS= read -r TROUPE_SSHPASS_PASSWORD <"/proc/self/fd/${1#-d}" || exit 1
shift
TROUPE_SSHPASS_PROMPT=assword TROUPE_SSHPASS_STATE=${0%/*}/.sshpass.$$
if [ "$1" = -P ]; then
    TROUPE_SSHPASS_PROMPT=$2
    shift 2
fi
export TROUPE_SSHPASS_PASSWORD TROUPE_SSHPASS_PROMPT TROUPE_SSHPASS_STATE

# ssh runs in the background so that SIGTERM reaches it. Before OpenSSH 8.4, it uses SSH_ASKPASS only with a DISPLAY.
trap 'kill $!' TERM
exec 9<&0
SSH_ASKPASS=$0 SSH_ASKPASS_REQUIRE=force DISPLAY=${DISPLAY:--} "$@" <&9 9<&- &
wait $! 2>/dev/null
code=$?
if [ -e "$TROUPE_SSHPASS_STATE" ]; then
    read -r refused <"$TROUPE_SSHPASS_STATE"
    rm -f "$TROUPE_SSHPASS_STATE"
    exit "${refused:-$code}"
fi
exit $code
