# Removes the members whose pods are about to go, so that no majority counts on them.
set -eu

ZABRA_LOGIN=$(tr -d '\r\n' </secret/superuser.login)
export ZABRA_LOGIN ZABRA_CA=/secret/ca.pem
export ZABRA_CERT=/etc/zabra/resize.pem ZABRA_KEY=/etc/zabra/resize.key
zabra cert client resize --dir /secret --out /etc/zabra >/dev/null

# An upgrade that takes no pod away goes ahead while the ensemble is down, since it may be the cure.
if ! members=$(zabra member list); then
    getent hosts "$FIRST_TO_GO" >/dev/null || exit 0
    echo "The ensemble must serve while it shrinks." >&2
    exit 1
fi
for id in $(echo "$members" | grep -o '^[0-9]\+' | sort -rn); do
    if [ "$id" -gt "$REPLICAS" ]; then
        zabra member remove "$id"
    fi
done
