# A service with the probe, and the agent beside it. Put your own command in the first task.
#
#   nomad var put nomad/jobs/redis/redis/profpack AWS_ACCESS_KEY_ID=... AWS_SECRET_ACCESS_KEY=...
#   nomad job run -var upload=s3://profiles/prod sidecar.nomad.hcl

variable "upload" {
  type        = string
  description = "s3://bucket/prefix"
}

variable "profpack" {
  type        = string
  description = "Where profpack is installed on the nodes"
  default     = "/usr/bin/profpack"
}

variable "user" {
  type        = string
  description = "Both tasks run as this user, so the agent needs no privilege"
  default     = "nobody"
}

variable "every" {
  type    = string
  default = "15m"
}

job "redis" {
  group "redis" {
    # Bundles that wait for their upload survive an update of the job.
    ephemeral_disk {
      sticky = true
      size   = 500
    }

    task "redis" {
      # The other drivers give each task a pid namespace of its own.
      driver = "raw_exec"
      user   = var.user

      # The pidfile tells this allocation's process from another's on the same node. Where
      # the node has Yama, --ptracer lets the agent read sleeping threads, until the agent restarts.
      config {
        command = "/bin/sh"
        args = [
          "-c", "echo $$ >../alloc/service.pid && exec \"$0\" run --exec $(sed s/^/--ptracer=/ ../alloc/agent.pid) -- \"$@\"",
          var.profpack,
          "redis-server", "--port", "0", "--unixsocket", "../alloc/redis.sock",
        ]
      }
    }

    task "profpack" {
      driver       = "raw_exec"
      user         = var.user
      kill_timeout = "15s"

      # It starts first and ends last, so it sees the service's death.
      lifecycle {
        hook    = "prestart"
        sidecar = true
      }

      config {
        command = "/bin/sh"
        args = [
          "-c", "echo $$ >../alloc/agent.pid && exec \"$@\"", "sh", var.profpack,
          "serve", "--pidfile", "../alloc/service.pid", "--socket", "../alloc/profpack.sock",
          "--history", "60s", "--every", var.every, "--when", "rss>90%",
          "--dir", "../alloc/data/profpack", "--max-size", "200MiB", "--upload", var.upload,
          "--tag", "service=${NOMAD_JOB_NAME}",
          "--tag", "node=${node.unique.name}",
          "--tag", "alloc=${NOMAD_ALLOC_NAME}",
        ]
      }

      template {
        destination = "secrets/store.env"
        env         = true
        perms       = "600"
        data        = <<-END
          {{ with nomadVar "nomad/jobs/redis/redis/profpack" }}{{ range .Tuples }}
          {{ .K }}={{ .V | toJSON }}
          {{ end }}{{ end }}
        END
      }

      resources {
        cpu    = 100
        memory = 256
      }
    }
  }
}
