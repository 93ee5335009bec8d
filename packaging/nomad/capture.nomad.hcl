# Captures one named process on every node, and uploads the bundles.
#
#   nomad var put nomad/jobs/profpack-capture AWS_ACCESS_KEY_ID=... AWS_SECRET_ACCESS_KEY=...
#   nomad job run -var upload=s3://profiles/prod capture.nomad.hcl
#   nomad job dispatch -meta process=redis-server -meta at="$(date -u -d '+20 sec' +%FT%TZ)" profpack-capture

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
  description = "The user that the process runs as, or root if its uid is below 1000"
  default     = "root"
}

variable "dir" {
  type        = string
  description = "Outlives the allocation, so that the next dispatch sends what this one could not"
  default     = "/var/lib/profpack/dispatched"
}

job "profpack-capture" {
  type = "sysbatch"

  parameterized {
    payload       = "forbidden"
    meta_required = ["process"]
    meta_optional = ["at", "cpu"]
  }

  meta {
    at  = ""
    cpu = "30s"
  }

  constraint {
    attribute = attr.kernel.name
    value     = "linux"
  }

  group "capture" {
    # A second window would not coincide with the others.
    restart {
      attempts = 0
      mode     = "fail"
    }

    task "profpack" {
      # The other drivers hide the node's processes.
      driver = "raw_exec"
      user   = var.user

      # Time to end the window, write the bundle and try the store.
      kill_timeout = "15s"

      config {
        command = var.profpack
        args = [
          "capture", "--dir", var.dir, "--keep", "20", "--upload", var.upload,
          "--tag", "node=${node.unique.name}",
          "--tag", "alloc=${NOMAD_ALLOC_NAME}",
          "--tag", "dispatch=${NOMAD_JOB_ID}",
        ]
      }

      # As variables, so that a dispatcher's text cannot pass for an option.
      env {
        PROFPACK_TARGET = "${NOMAD_META_process}"
        PROFPACK_AT     = "${NOMAD_META_at}"
        PROFPACK_CPU    = "${NOMAD_META_cpu}"
      }

      template {
        destination = "secrets/store.env"
        env         = true
        perms       = "600"
        change_mode = "noop"
        data        = <<-END
          {{ with nomadVar "nomad/jobs/profpack-capture" }}{{ range .Tuples }}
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
