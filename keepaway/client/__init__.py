"""The UDP client that runs policies on a real rcssserver."""
