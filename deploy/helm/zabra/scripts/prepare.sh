# Before a server starts: issues its certificate, writes its settings, and makes it a member.
set -eu
trap 'exit 1' TERM

host=$NAME-$ID.$DOMAIN
data=/var/lib/zabra/data
case $POD_IP in *:*) any=[::] ;; *) any=0.0.0.0 ;; esac
ZABRA_LOGIN=$(tr -d '\r\n' </secret/superuser.login)
export ZABRA_LOGIN ZABRA_CA=/secret/ca.pem
export ZABRA_CERT=/etc/zabra/server.pem ZABRA_KEY=/etc/zabra/server.key

rm -f $ZABRA_CERT $ZABRA_KEY
zabra cert server "$ID" "$host,$CLIENT_HOSTS" --dir /secret --out /etc/zabra >/dev/null
digest=$(printf %s "${ZABRA_LOGIN#*:}" | zabra digest "${ZABRA_LOGIN%%:*}")
cat >/etc/zabra/zabra.toml <<END
id = $ID
super_digest = "$digest"
client_listen = "$any:2181"
peer_listen = "$any:2888"
admin_listen = "$any:9181"
tls = { ca = "/etc/zabra-ca/ca.pem", cert = "server.pem", key = "server.key" }
END

while members=$(zabra member list 2>/dev/null) || members=; [ -n "$members" ]; do
    if echo "$members" | grep -q "^$ID "; then
        break
    fi
    FOUNDERS=0
    if [ -e $data ]; then
        echo "Server $ID was removed earlier. It sets its data aside, and joins afresh."
        mv $data "$data.removed-$(date +%s)"
    fi
    # This is refused while another server is joining.
    zabra member add "$ID" "$host:2888" "$host:2181" >/dev/null || sleep 1
done

if [ "$ID" -le "$FOUNDERS" ]; then
    for id in $(seq "$FOUNDERS"); do
        printf '[[members]]\nid = %s\npeer_address = "%s:2888"\nclient_address = "%s:2181"\n' \
            "$id" "$NAME-$id.$DOMAIN" "$NAME-$id.$DOMAIN"
    done >>/etc/zabra/zabra.toml
elif [ -n "$members" ] || [ -e $data ]; then
    # With no ensemble serving, the others may be waiting for this server's data.
    echo "join = \"$ZABRA_SERVER\"" >>/etc/zabra/zabra.toml
else
    zabra status || true
    echo "Server $ID has no data, and no ensemble serves. To found one, set founding=true." >&2
    exit 1
fi
