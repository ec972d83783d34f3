apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources:
  - secrets
  providers:
  - identity: {} # read stage: kmsctl rollout puts kms first next
  - kms:
      apiVersion: v2
      name: aws-kms-v2
      endpoint: unix:///var/run/kmsplugin/socket.sock
      timeout: 3s
