apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers:
  - kms:
      apiVersion: v1
      name: aws-encryption-provider
      endpoint: unix:///var/run/kmsplugin/socket.sock
  - identity: {}
