import sys

from capsule_pose_ros.cli.main import main

sys.exit(main())
