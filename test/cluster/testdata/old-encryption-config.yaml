# Both versions of the KMS API, on one socket.
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers:
  - kms:
      apiVersion: v2
      name: aws-v2
      endpoint: unix:///var/run/kmsplugin/socket.sock
- resources: [podtemplates]
  providers:
  - kms:
      apiVersion: v1
      name: aws-v1
      endpoint: unix:///var/run/kmsplugin/socket.sock
