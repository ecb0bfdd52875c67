//! What is known of a browser's profile, and what follows from it for the way that the browser is closed.

use crate::catalogue::{Closing, Naming};
use crate::prelude::*;
use crate::workload::Workload;

/// As long as Puppeteer and Playwright wait for a page. A browser run from the command line waits for ever.
const ONE_SHOT_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub throwaway: Option<Throwaway>,
    /// It is a fresh directory with a bare `mkdtemp` name.
    is_bare: bool,
    /// It was an earlier browser's throwaway.
    is_reused: bool,
}

impl Workload {
    pub fn throwaway(&self) -> Option<&Throwaway> {
        self.profile.throwaway.as_ref()
    }

    pub(crate) fn has_profile_worth_keeping(&self) -> bool {
        self.is_browser() && self.throwaway().is_none()
    }

    pub(crate) fn has_temporary_profile(&self) -> bool {
        self.throwaway().is_some() || self.profile.is_bare
    }

    /// Its temporary profile, until that and its singleton directory have both been found.
    pub(crate) fn profile_to_examine(&self) -> Option<(TemporaryPath, Naming)> {
        let (path, naming) = self.traits.temporary_profile.clone()?;
        let is_needed = match naming {
            Naming::Bare => self.window().is_some() && !self.profile.is_bare,
            _ => self.throwaway().is_none_or(|known| known.singleton.is_none()),
        };
        is_needed.then_some((path, if self.profile.is_reused { Naming::Launcher } else { naming }))
    }

    /// True if it is now known as a throwaway, or known better.
    pub(crate) fn learn_profile(&mut self, found: Throwaway) -> bool {
        let Some((path, naming)) = &self.traits.temporary_profile else { return false };
        if *path != found.profile.path || found.uid != self.main.uid {
            return false;
        }
        self.profile.is_bare = *naming == Naming::Bare;
        let adds_to =
            |known: &Throwaway| known.profile == found.profile && known.singleton.is_none() && *known != found;
        let is_news = !self.profile.is_bare && self.throwaway().is_none_or(adds_to);
        if is_news {
            self.profile.throwaway = Some(found);
        }
        is_news
    }

    /// Its profile was waiting for removal.
    pub(crate) fn reuse_profile(&mut self) {
        self.profile.is_reused = true;
    }

    /// A keep mark or `protect` covers its profile.
    pub(crate) fn keeps_its_profile(&self) -> bool {
        self.is_kept() || self.is_protected()
    }

    pub(crate) fn forget_profile(&mut self) {
        self.profile = Profile::default();
        self.traits.temporary_profile = None;
    }

    /// How to close it, if anyone could want what it has not yet written to its profile.
    pub(crate) fn gentle_closing(&self) -> Option<Closing> {
        let may_be_used_again = self.throwaway().is_none() || self.traits.has_ambiguous_profile();
        self.traits.closing.filter(|_| may_be_used_again && self.main_ending.is_none())
    }

    /// Until when a trial that `opened` then leaves it alone before a reap under this rule, to write what it has not yet.
    pub(crate) fn left_alone_until(&self, opened: Moment, rule: Rule) -> Moment {
        if self.traits.is_one_shot && rule == Rule::OwnerDied {
            return opened + ONE_SHOT_WAIT;
        }
        opened + self.gentle_closing().map_or(Duration::ZERO, |closing| closing.after)
    }
}
