"""Where a team works: the queue's rules, the stories of posts, and views of policies and of recent days."""
