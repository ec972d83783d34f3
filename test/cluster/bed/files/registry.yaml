version: 0.1
log: {level: warn}
storage:
  filesystem: {rootdirectory: registry}
http:
  addr: "{{.Workstation}}:443"
  tls: {certificate: keys/registry.crt, key: keys/registry.key}
auth:
  htpasswd: {realm: bed, path: etc/htpasswd}
