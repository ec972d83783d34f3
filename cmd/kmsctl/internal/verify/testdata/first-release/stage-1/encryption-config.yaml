apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources:
  - secrets
  providers:
  - aescbc:
      keys:
      - name: first
        secret: dGhpcyBpcyBhIGxvY2FsL2tleSsgb2YgMzIgYnl0ZXM=
  - kms:
      apiVersion: v2
      name: aws-kms-v2
      endpoint: unix:///var/run/kmsplugin/socket.sock
      timeout: 3s
